package launch_test

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"vramrun/launch"
)

// writeFile keeps forks out while the file is open: a child's copy of the
// descriptor would make executing the file fail with ETXTBSY.
func writeFile(t *testing.T, path, content string, mode os.FileMode) {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o755))
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	check(t, os.WriteFile(path, []byte(content), mode))
}

func makePrograms(t *testing.T) {
	t.Helper()
	binary, err := os.ReadFile(probe(t))
	check(t, err)
	t.Chdir(t.TempDir())
	for path, content := range map[string]string{
		"here":          "#!/bin/sh\n",
		"a/tool":        "#!/bin/sh\n",
		"b/tool":        "#! /bin/sh -e\n",
		"b/plain":       "no shebang\n",
		"broken/tool":   "#!/no/such/python\n",
		"dir/tool/file": "",
		"crlf":          "#!/bin/sh\r\n",
		"env-crlf":      "#!/usr/bin/env sh\r\n",
		"env-tool":      "#!/usr/bin/env tool\n",
		"env-options":   "#!/usr/bin/env -S tool -x\n",
		"by-data":       "#!data/tool",
		"no-loader":     string(bytes.Replace(binary, []byte("/ld"), []byte("/no"), 1)),
	} {
		writeFile(t, path, content, 0o755)
	}
	writeFile(t, "data/tool", "#!/bin/sh\n", 0o644)
	check(t, syscall.Mkfifo("fifo", 0o755))
}

func TestResolveFinds(t *testing.T) {
	makePrograms(t)
	for _, c := range []struct{ name, env, want string }{
		{"tool", "PATH=a:b", "a/tool"},
		{"tool", "PATH=nowhere:here:data:dir:broken:b:a", "b/tool"},
		{"plain", "PATH=b", "b/plain"},
		{"here", "PATH=a:.", "./here"},
		{"here", "PATH=a:", "here"},
		{"here", "PATH=", "here"},
		{"sh", "OTHER=1", "/bin/sh"},
		{"b/../a/tool", "PATH=b", "b/../a/tool"},
		{"./env-tool", "PATH=a", "./env-tool"},
		{"./env-options", "PATH=nowhere", "./env-options"},
	} {
		if got, err := launch.Resolve(c.name, []string{c.env}); got != c.want || err != nil {
			t.Errorf("%s %s: got %q, %v; want %q", c.env, c.name, got, err, c.want)
		}
	}
}

func TestResolveRefuses(t *testing.T) {
	makePrograms(t)
	for _, c := range []struct {
		name, path string
		status     int
		cause      string
	}{
		{"missing", "a:b", 127, "command not found"},
		{"", "a", 127, "command not found"},
		{"here", "a", 127, "type ./here"},
		{"./missing", "a", 127, "no such file"},
		{"here/tool", "a", 126, "not a directory"},
		{"./a", "a", 126, "it is a directory"},
		{"./fifo", "a", 126, "not a regular file"},
		{"data/tool", "a", 126, "chmod +x"},
		{"tool", "nowhere:data", 126, "found data/tool, but it is not executable"},
		{"broken/tool", "a", 127, `interpreter "/no/such/python" does not exist`},
		{"./by-data", "a", 126, `interpreter "data/tool" cannot be run`},
		{"./no-loader", "a", 127, "does not exist"},
		{"./crlf", "a", 127, "CRLF"},
		{"./env-crlf", "/bin", 127, "CRLF"},
		{"./env-tool", "/bin", 127, `interpreter "tool" is not in PATH`},
	} {
		_, err := launch.Resolve(c.name, []string{"PATH=" + c.path})
		refusal, ok := errors.AsType[*launch.Error](err)
		if !ok || refusal.Status != c.status || !strings.Contains(err.Error(), `"`+c.name+`"`) || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("%q: got %#v (%[2]v); want status %d and %q", c.name, err, c.status, c.cause)
		}
	}
}
