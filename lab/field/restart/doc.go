// Package restart tests what callers see when a backend behind a real nginx restarts.
package restart
