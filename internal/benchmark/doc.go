// Package benchmark measures what vramrun costs, on the simulated machine.
// Its tests count driver calls and never time anything. testdata/bench.sh runs the benchmarks.
package benchmark
