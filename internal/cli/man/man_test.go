package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"vramrun/internal/cli"
	"vramrun/watch"
)

// render returns the page as plain text. Any warning fails the test.
func render(t *testing.T) string {
	t.Helper()
	// Without the full package's macros or devices, groff is there but of no use.
	if err := exec.Command("groff", "-man", "-Tutf8", os.DevNull).Run(); err != nil {
		if os.Getenv("REQUIRE_TOOLS") != "" {
			t.Fatalf("groff: %v", err)
		}
		t.Skipf("groff: %v", err)
	}
	cmd := exec.Command("groff", "-man", "-Tutf8", "-ww", "-P-cbou")
	var warnings strings.Builder
	cmd.Stdin, cmd.Stderr = strings.NewReader(page()), &warnings
	out, err := cmd.Output()
	if err != nil || warnings.Len() > 0 {
		t.Fatalf("groff: %v\n%s", err, &warnings)
	}
	return string(out)
}

func TestPageExplainsEveryOptionAndFinding(t *testing.T) {
	text := strings.Join(strings.Fields(render(t)), " ")
	want := []string{"vramrun " + cli.Release, "vramrun [OPTION]... --batch FILE [ARG]...", "[VRAMRUN_MEM]", "One of bash, zsh, fish."}
	for _, group := range cli.Groups {
		for _, e := range group.Options {
			want = append(want, strings.TrimSpace(strings.Join(e.Spellings(), ", ")+" "+e.Argument())+" "+sentence(e.Help))
		}
	}
	for _, phrase := range want {
		if !strings.Contains(text, phrase) {
			t.Errorf("the page lacks %q", phrase)
		}
	}
	if left := regexp.MustCompile(`@[A-Z]+@|VRAMRUN_STATUS`).FindString(text); left != "" {
		t.Errorf("the page has %s", left)
	}
	for _, kind := range watch.KindNames() {
		if kind != "all" && kind != "none" && !strings.Contains(frame, ".TP\n.B "+escape(kind)+"\n") {
			t.Errorf("the finding %s is not explained", kind)
		}
	}
}

func TestDetailsBelongToOptions(t *testing.T) {
	for name, text := range details {
		if !strings.Contains(page(), escape(text)) {
			t.Errorf("there is no --%s", name)
		}
	}
}
