package launch

import (
	"slices"
	"strings"
)

// Env is an environment: NAME=VALUE entries, in order. Its methods never
// change the receiver.
type Env []string

// Lookup returns the variable's value; like getenv, the first if it is repeated.
func (e Env) Lookup(name string) (string, bool) {
	for _, entry := range e {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value, true
		}
	}
	return "", false
}

// With returns a copy that sets the variable exactly once: where it first
// stood, or else at the end.
func (e Env) With(name, value string) Env {
	rest := e.Without(name)
	at := slices.IndexFunc(e, func(entry string) bool { return sets(entry, name) })
	if at < 0 {
		at = len(rest)
	}
	return slices.Insert(rest, at, name+"="+value)
}

// Without returns a copy that lacks these variables.
func (e Env) Without(names ...string) Env {
	return slices.DeleteFunc(slices.Clone(e), func(entry string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return sets(entry, name) })
	})
}

func sets(entry, name string) bool { return strings.HasPrefix(entry, name+"=") }
