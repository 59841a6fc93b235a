// Package hardware is the test suite for a real NVIDIA GPU, behind the build
// tag "gpu". Its test binary carries its programs and doubles as vramrun, so it
// can be copied to another machine on its own. See docs/hardware.md.
package hardware
