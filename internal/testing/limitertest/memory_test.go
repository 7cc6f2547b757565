package limitertest

import (
	"testing"

	"github.com/steady/steady/limiter"
	"github.com/steady/steady/steadytest"
)

func TestMemoryConforms(t *testing.T) {
	steadytest.TestLimiterStore(t, func(*testing.T) limiter.Store { return NewMemory() })
}
