package realtime

import (
	"errors"
	"testing"
)

type verdict struct {
	testing.TB
	failed bool
}

func (v *verdict) Errorf(string, ...any) { v.failed = true }

func TestOnlyAMissThatLastsFails(t *testing.T) {
	for _, c := range []struct {
		figures      string
		misses, runs int
		fails        bool
	}{{"", 0, 1, false}, {"", 2, 3, false}, {"", 3, 3, true}, {t.TempDir(), 1, 1, true}} {
		t.Setenv("STEADY_FIGURES", c.figures)
		v, runs := &verdict{TB: t}, 0
		Check(v, func() error {
			if runs++; runs <= c.misses {
				return errors.New("missed")
			}
			return nil
		})
		if runs != c.runs || v.failed != c.fails {
			t.Errorf("%+v: got %d runs, failed %t", c, runs, v.failed)
		}
	}
}
