package scenario

import "testing"

func TestRealTorchrunsMeetOnThePortsThatTheyAreGiven(t *testing.T) {
	m := newTraining(t)
	const rank = `test "$MASTER_PORT" = "$PET_MASTER_PORT" && exec gpujob touch "$0" await "$1"`
	first := begin(t, m.Command("vramrun", "-m", "4G", "torchrun", "--no-python", "sh", "-c", rank, "first", "second"))
	second := begin(t, m.Command("vramrun", "-m", "4G", "torchrun", "--no-python", "sh", "-c", rank, "second", "first"))
	first.mustSucceed(t)
	second.mustSucceed(t)
}
