// Package hardware is the suite for a real NVIDIA GPU, behind the build tag "gpu",
// and the format of the traces that it records. bundle.sh builds it to be copied to
// another machine, and rehearse.sh runs that on the simulator. See docs/hardware.md.
//
// The suite keeps its own ledger and counts all new memory on the card as its own, so it needs the GPU to itself.
// It changes no mode of the GPU, uses no managed memory, and stops any MPS daemon that it starts.
package hardware
