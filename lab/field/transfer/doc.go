// Package transfer moves a gibibyte each way through a real nginx, with faults.
package transfer
