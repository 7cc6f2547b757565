package limitertest

import (
	"testing"

	"github.com/steady/steady/limiter"
)

func TestMemoryConforms(t *testing.T) {
	Conformance(t, func(*testing.T) limiter.Store { return NewMemory() })
}
