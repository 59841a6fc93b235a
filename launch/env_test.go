package launch_test

import (
	"slices"
	"testing"

	"vramrun/launch"
)

func TestEnvLookup(t *testing.T) {
	env := launch.Env{"AB=0", "A=x=1", "EMPTY=", "A=2", "BARE"}
	for _, c := range []struct {
		name, value string
		set         bool
	}{{"A", "x=1", true}, {"EMPTY", "", true}, {"B", "", false}, {"BARE", "", false}} {
		if value, set := env.Lookup(c.name); value != c.value || set != c.set {
			t.Errorf("Lookup(%s) = %q, %t; want %q, %t", c.name, value, set, c.value, c.set)
		}
	}
}

func TestEnvEdits(t *testing.T) {
	original := launch.Env{"AB=0", "A=1", "B=2", "A=3"}
	env := slices.Grow(slices.Clone(original), 4) // room that an append would share
	for name, c := range map[string]struct{ got, want launch.Env }{
		"replace":     {env.With("A", "new"), launch.Env{"AB=0", "A=new", "B=2"}},
		"add":         {env.With("C", ""), launch.Env{"AB=0", "A=1", "B=2", "A=3", "C="}},
		"add another": {env.With("D", "4"), launch.Env{"AB=0", "A=1", "B=2", "A=3", "D=4"}},
		"add to nil":  {launch.Env(nil).With("A", "1"), launch.Env{"A=1"}},
		"remove":      {env.Without("A", "B", "C"), launch.Env{"AB=0"}},
		"receiver":    {env, original},
	} {
		if !slices.Equal(c.got, c.want) {
			t.Errorf("%s: got %q, want %q", name, c.got, c.want)
		}
	}
}
