// Package scenario holds the tests that drive the real binary through the
// simulated machine: the scripts in testdata/scripts, and in Go those that need
// many processes, several users or a terminal.
package scenario
