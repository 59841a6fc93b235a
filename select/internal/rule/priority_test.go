package rule

import "testing"

// Its user holds a GPU for good, so fair shares alone would put every newcomer ahead of it.
func TestAWaiterIsPassedOnlySoOften(t *testing.T) {
	w := newTimedWorld(2)
	w.run(0, 0)
	current := w.run(1, 0)
	patient, passes := w.arrive(0, 0, 1), -1
	for ; patient.Booked == nil && passes < 100; passes++ {
		w.arrive(2+passes, 0, 1)
		w.settle()
		w.end(current, 0)
		current = w.settle()[0]
	}
	if passes != 8 {
		t.Errorf("%d jobs passed it, want 8", passes)
	}
}
