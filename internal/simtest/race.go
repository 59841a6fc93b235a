//go:build race

package simtest

// Race reports whether the tests, and so vramrun, are built with the race detector.
const Race = true
