package installtest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// tree lists everything under dir.
func tree(t *testing.T, dir string) []string {
	t.Helper()
	var paths []string
	must(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, _ fs.DirEntry, err error) error {
		paths = append(paths, path)
		return err
	}))
	return paths[1:]
}

func wantTree(t *testing.T, dir string, want ...string) {
	t.Helper()
	if got := tree(t, dir); !slices.Equal(got, want) {
		t.Errorf("the prefix holds %q, want %q", got, want)
	}
}

func touch(t *testing.T, path string) {
	t.Helper()
	must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, nil, 0o644)))
}

func installFake(t *testing.T, prefix string) {
	t.Helper()
	env := machineWith(t, map[string]string{"go": fakeGo("true"), "gcc": "true"})
	if out, status := install(t, t.TempDir(), env, "--prefix", prefix); status != 0 {
		t.Fatalf("status %d:\n%s", status, out)
	}
}

// uninstall runs on a machine with neither Go nor a compiler.
func uninstall(t *testing.T, prefix string, wantStatus int, want string) {
	t.Helper()
	out, status := install(t, t.TempDir(), machineWith(t, nil), "--uninstall", "--prefix", prefix)
	if status != wantStatus || !strings.Contains(out, want) {
		t.Errorf("status %d, want %d and %q:\n%s", status, wantStatus, want, out)
	}
}

func TestUninstallRestoresThePrefix(t *testing.T) {
	prefix := filepath.Join(t.TempDir(), "my tools")
	touch(t, filepath.Join(prefix, "share/man/man1/other.1"))
	must(t, os.MkdirAll(filepath.Join(prefix, "share/zsh/site-functions"), 0o755)) // empty, but not ours
	before := tree(t, prefix)
	installFake(t, prefix)
	installFake(t, prefix) // must remember the directories that the first made
	wantOnlyBinary(t, filepath.Join(prefix, "bin"))
	uninstall(t, prefix, 0, "removed vramrun")
	wantTree(t, prefix, before...)
}

func TestUninstallKeepsWhatCameLater(t *testing.T) {
	prefix := t.TempDir()
	installFake(t, prefix)
	touch(t, filepath.Join(prefix, "bin/other"))
	must(t, os.Remove(filepath.Join(prefix, "share/man/man1/vramrun.1")))
	uninstall(t, prefix, 0, "removed vramrun")
	wantTree(t, prefix, "bin", "bin/other")
}

func TestUninstallLeavesAPackagesFiles(t *testing.T) {
	prefix := t.TempDir()
	touch(t, filepath.Join(prefix, "bin/vramrun"))
	uninstall(t, prefix, 1, "has installed nothing")
	wantTree(t, prefix, "bin", "bin/vramrun")
}

func TestBlockedShareInstallsNothing(t *testing.T) {
	prefix := t.TempDir()
	touch(t, filepath.Join(prefix, "share/fish"))
	env := machineWith(t, map[string]string{"go": fakeGo("true"), "gcc": "true"})
	if out, status := install(t, prefix, env, "--prefix", prefix); status != 1 || !strings.Contains(out, "cannot write to "+prefix+"/share/fish") {
		t.Errorf("status %d:\n%s", status, out)
	}
	wantTree(t, prefix, "share", "share/fish")
}
