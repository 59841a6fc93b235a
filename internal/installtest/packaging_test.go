package installtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// libraryNeeding builds a library that calls a function of this glibc version, and then runs the statement.
func libraryNeeding(t *testing.T, version, statement string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"libc.map": "GLIBC_" + version + " { global: *; };",
		"libc.c":   "void present(void) {}",
		"user.c":   "void present(void), absent(void), nvmlInit(void); void f(void) { present(); " + statement + " }",
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	for _, args := range []string{"-Wl,--version-script=libc.map -o fake.so libc.c", "-o user.so user.c fake.so"} {
		cmd := exec.Command("cc", strings.Fields("-shared -fPIC -nostdlib "+args)...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	return filepath.Join(dir, "user.so")
}

func TestGlibcCheck(t *testing.T) {
	old := libraryNeeding(t, "2.17", "")
	for _, tc := range []struct {
		version, statement, want string
		status                   int
	}{
		{"2.28", "nvmlInit();", "needs glibc 2.28", 0},
		{"2.9", "", "needs glibc 2.9", 0},
		{"2.29", "", "needs GLIBC_2.29", 1},
		{"ABI_DT_RELR", "", "needs GLIBC_ABI_DT_RELR", 1},
		{"2.17", "absent();", "lack: absent", 1},
	} {
		out, status := runScript(t, "packaging/check-glibc.sh", t.TempDir(), nil, "2.28", old, libraryNeeding(t, tc.version, tc.statement))
		if status != tc.status || !strings.Contains(out, tc.want) {
			t.Errorf("%s: status %d, want %d and %q:\n%s", tc.version, status, tc.status, tc.want, out)
		}
	}
}

func TestPackagesNeedASysroot(t *testing.T) {
	for _, tc := range []struct {
		tools      map[string]string
		args, want string
		status     int
	}{
		{nil, "out", "no micromamba to fetch one", 1},
		{map[string]string{"micromamba": "false"}, "out", "micromamba could not fetch", 1},
		{nil, "--sysroot nowhere out", "is not a directory", 1},
		{nil, "--sysroot=. out", "is no sysroot", 1},
		{nil, "out --sysroot", "needs a directory", 2},
	} {
		dir := t.TempDir()
		env := append(machineWith(t, tc.tools), "XDG_CACHE_HOME="+dir)
		if out, status := runScript(t, "packaging/build.sh", dir, env, strings.Fields(tc.args)...); status != tc.status || !strings.Contains(out, tc.want) {
			t.Errorf("%s: status %d, want %d and %q:\n%s", tc.args, status, tc.status, tc.want, out)
		}
		wantTree(t, dir)
	}
}
