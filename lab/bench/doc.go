// Package bench measures what a healthy call costs under steady and under its peers, in one run.
package bench
