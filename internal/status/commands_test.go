package status

import (
	"strings"
	"testing"
)

func TestTellApart(t *testing.T) {
	t.Setenv("HOME", "/home/u")
	type job struct{ command, dir, want string }
	for _, jobs := range [][]job{
		{{"python t.py --lr 1 --seed 7", "/a", "--lr 1"}, {"python t.py --lr 2 --seed 7", "/a", "--lr 2"}},
		{{"python t.py", "/a", ""}, {"python t.py --fast", "/a", "--fast"}},
		{{"python t.py", "/home/u/a", "in ~/a"}, {"python t.py", "/b", "in /b"}},
	} {
		var group []*identity
		for _, j := range jobs {
			group = append(group, &identity{Command: strings.Fields(j.command), Directory: &j.dir})
		}
		tellApart(group)
		for i, j := range jobs {
			if got := group[i].difference; got != j.want {
				t.Errorf("%s in %s: got %q, want %q", j.command, j.dir, got, j.want)
			}
		}
	}
}
