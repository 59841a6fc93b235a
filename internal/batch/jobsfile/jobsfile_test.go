package jobsfile

import (
	"encoding/binary"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"vramrun/internal/voice"
)

var bash = Shell{Lookup: func(name string) (string, bool) {
	value, set := map[string]string{"HOME": "/home/u", "SIZE": "3G", "PAIR": "a b", "TOKEN": "secret.py", "GPU": "1", poolVariable: "0,1"}[name]
	return value, set
}}

func read(source io.Reader, shell Shell) (File, error) {
	content, err := Load(source)
	if err != nil {
		return File{}, err
	}
	return Parse(content, shell)
}

func mustRead(t *testing.T, text string) File {
	t.Helper()
	file, err := read(strings.NewReader(text), bash)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

const sample = "# a list\n\n# données 数据 \\\npython a.py --tag é世😀 # why \\\nvramrun -m 2G \\\n  python b.py 'x # y' \\\n  --last\n"

func asUTF16(text string, order binary.AppendByteOrder) string {
	var out []byte
	for _, unit := range utf16.Encode([]rune(text)) {
		out = order.AppendUint16(out, unit)
	}
	return string(out)
}

func savedForms() map[string]string {
	crlf := strings.ReplaceAll(sample, "\n", "\r\n")
	return map[string]string{
		"CRLF": crlf, "CR": strings.ReplaceAll(sample, "\n", "\r"), "CRLF twice": strings.ReplaceAll(sample, "\n", "\r\r\n"),
		"BOM": "\ufeff" + sample, "no final newline": strings.TrimSuffix(sample, "\n"), "Ctrl-Z": crlf + "\x1a",
		"UTF-16LE": asUTF16("\ufeff"+crlf, binary.LittleEndian), "UTF-16BE": asUTF16("\ufeff"+sample, binary.BigEndian),
		"Latin-1 comment": strings.Replace(sample, "données", "donn\xe9es", 1),
		"indented":        strings.Replace(sample, "python a", "\t\u00a0python a", 1), "joined files": strings.Replace(sample, "vramrun", "\ufeffvramrun", 1),
	}
}

func TestEverySavedFormGivesTheSameLines(t *testing.T) {
	want := mustRead(t, sample)
	if got := fmt.Sprintf("%q", []any{want.Lines[0].Number, want.Lines[0].Text, want.Lines[1].Number, want.Lines[1].Script, len(want.Lines), len(want.Problems)}); got !=
		fmt.Sprintf("%q", []any{4, "python a.py --tag é世😀", 5, "python b.py 'x # y' \\\n  --last", 2, 0}) {
		t.Fatalf("the sample gives %+v", want)
	}
	for form, text := range savedForms() {
		if got := mustRead(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%s gives %+v", form, got)
		}
	}
}

// understood has, for each command, its flags, variables, script and name.
var understood = map[string]string{
	`vramrun -m 2G -q python a.py | cat -n`:                   `[--mem=2G --quiet=true] [] python a.py | cat -n; python a.py`,
	`/opt/vramrun -m$SIZE --name "$PAIR" --report ~/r -- x`:   `[--mem=3G --name=a b --report=/home/u/r] [] x; x`,
	`vramrun --name a\ b -m "${SIZE}" x $(date)`:              `[--name=a b --mem=3G] [] x $(date); x`,
	`vramrun 2>err -m 1G x`:                                   `[--mem=1G] [] 2>err x; x`,
	`A=1 CUDA_VISIBLE_DEVICES="0,1" B=2 x && y`:               `[] [CUDA_VISIBLE_DEVICES=0,1] A=1 B=2 x && y; x`,
	`VRAMRUN_MEM=1G vramrun A=1 CUDA_VISIBLE_DEVICES=1 x`:     `[] [VRAMRUN_MEM=1G CUDA_VISIBLE_DEVICES=1] A=1 x; x`,
	`CUDA_VISIBLE_DEVICES= x`:                                 `[] [CUDA_VISIBLE_DEVICES=] x; x`,
	`cd a && mkdir b && ./train --key k`:                      `[] [] cd a && mkdir b && ./train --key k; train`,
	`python $TOKEN $HOME/t.py`:                                `[] [] python $TOKEN $HOME/t.py; python t.py`,
	`$TOKEN`:                                                  `[] [] $TOKEN; sh`,
	`x & y & wait`:                                            `[] [] x & y & wait; x`,
	`x a\\`:                                                   `[] [] x a\\; x`,
	`x a#b "#" $#`:                                            `[] [] x a#b "#" $#; x`,
	"x a#\\\nb":                                               "[] [] x a#\\\nb; x",
	"x \\\n\n":                                                "[] [] x; x",
	`x; CUDA_VISIBLE_DEVICES= y`:                              `[] [] x; CUDA_VISIBLE_DEVICES= y; x`,
	`x; CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES%%,*} y`:   `[] [] x; CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES%%,*} y; x`,
	`for s in 1 2; do python t.py "$s"; done # for each seed`: `[] [] for s in 1 2; do python t.py "$s"; done; python t.py`,
	`x & sleep 5; y`:                                          `[] [] x & sleep 5; y; x`,
	`x & sleep 5; kill $!`:                                    `[] [] x & sleep 5; kill $!; x`,
	`mkdir -p runs`:                                           `[] [] mkdir -p runs; mkdir`,
	`cd a && x && cd ..`:                                      `[] [] cd a && x && cd ..; x`,
	`cd a && mkdir b`:                                         `[] [] cd a && mkdir b; cd`,
	`(mkdir a); cd a`:                                         `[] [] (mkdir a); cd a; mkdir`,
	`x; -y`:                                                   `[] [] x; -y; x`,
	`exec x`:                                                  `[] [] exec x; exec`,
	`x; CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES y`:         `[] [] x; CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES y; x`,
	`docker run --env CUDA_VISIBLE_DEVICES=0 x`:               `[] [] ${VRAMRUN_PLACE+"$VRAMRUN_PLACE"} ${VRAMRUN_PLACE+"--place-container"} docker run --env CUDA_VISIBLE_DEVICES=0 x; docker`,
	`vramrun --name a{1..9}\{b,c}"{d,\$}" x`:                  `[--name=a{1..9}{b,c}{d,$}] [] x; x`,
	`tr \  _`:                                                 `[] [] tr \  _; tr`,
}

func TestALinesOwnOptionsAreTakenOut(t *testing.T) {
	for text, want := range understood {
		file := mustRead(t, text)
		if len(file.Lines) != 1 || len(file.Problems) > 0 {
			t.Errorf("%s gives %+v", text, file)
			continue
		}
		l := file.Lines[0]
		if got := fmt.Sprintf("%v %v %s; %s", l.Flags, l.Variables, l.Script, l.Name); got != want {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}

// dependent are lines that can't run in a shell of their own, with a booking of their own.
var dependent = []string{
	"x &", "(x &)", "x & disown", "vramrun -m 1G x & # go", "for i in 1 2; do x & done", "nohup x >log 2>&1 & echo $! >pid", "x & sleep 5",
	"for i in 1 2; do x & sleep 1; done", "while read s; do x & done <seeds", "if y; then x & else z; fi", "if y; then z; else x & fi",

	"cd runs", "cd runs || exit 1", "export A=1; cd b", "A=1", "conda activate ml", "set -e", "f() { x; }", "mkdir -p runs && cd runs",
	"[ -f env ] && source env", "[[ -d a ]] || mkdir a; cd a", "{ export A=1; }", "exec >log 2>&1",

	"CUDA_VISIBLE_DEVICES=0", "cd a && CUDA_VISIBLE_DEVICES=1 x", "env CUDA_VISIBLE_DEVICES=1 x", "export CUDA_VISIBLE_DEVICES=1; x",
	"cd a && CUDA_VISIBLE_DEVICES=$GPU x", "nohup env CUDA_VISIBLE_DEVICES=1 x", "CUDA_VISIBLE_DEVICES=$(pick) x",

	"x 'a\nb'", "x &&\ny", "for i in 1; do\nx\ndone", "cat <<END\nEND",
	"vramrun -m $UNSET x", "vramrun --name $PAIR x", "vramrun -m ${SIZE:-1G} x", "vramrun --report ~root/r x",
}

func TestALineThatDependsOnOthersMakesAScript(t *testing.T) {
	for _, text := range dependent {
		if file, _ := read(strings.NewReader("ok\n"+text+"\n"), bash); file.Script == "" || len(file.Problems) > 0 {
			t.Errorf("%q gives %+v", text, file)
		}
	}
}

func TestANameOrAShebangMakesAScript(t *testing.T) {
	for _, c := range []struct {
		path, text string
		script     bool
	}{
		{"run.sh", "x\ny\n", true}, {"run.bash", "x\ny\n", true}, {"jobs", "#!/usr/bin/env bash\nx\n", true},
		{"jobs.txt", "x\ny\n", false}, {"a.sh/jobs", "# note\n#!/bin/sh\nx\n", false}, {"-", "x\nwait\ny\n", false},
	} {
		shell := bash
		shell.Path = c.path
		file, err := read(strings.NewReader(c.text), shell)
		if err != nil || file.Problems != nil || (file.Script == c.text) != c.script || (file.Lines == nil) != c.script {
			t.Errorf("%s with %q gives %+v and %v", c.path, c.text, file, err)
		}
	}
	if file := mustRead(t, "#!/usr/bin/python3\nx\n"); !strings.Contains(fmt.Sprint(file.Problems), "names no shell") {
		t.Errorf("a Python file gives %+v", file)
	}
}

func TestEverySavedFormGivesTheSameScript(t *testing.T) {
	shell := bash
	shell.Path = "run.sh"
	for _, form := range []string{"CRLF", "CR", "BOM", "no final newline", "Ctrl-Z", "UTF-16LE", "UTF-16BE"} {
		if file, err := read(strings.NewReader(savedForms()[form]), shell); err != nil || file.Problems != nil || file.Script != sample {
			t.Errorf("%s gives %+v and %v", form, file, err)
		}
	}
}

func TestWithoutBashAScriptIsRefused(t *testing.T) {
	file, err := read(strings.NewReader("ok\ncd runs\n"), Shell{POSIX: true, Lookup: bash.Lookup})
	if err != nil || fmt.Sprint(file.Problems) != "[line 2: the file is a script, which needs bash]" {
		t.Errorf("got %v and %v", file.Problems, err)
	}
}

var misread = map[string]string{
	"x 'a": "shell syntax", "x &&": "shell syntax", "for i in 1; do": "shell syntax", "cat <<END": "shell syntax", "x )": "shell syntax",
	"--lr 1": "looks like an option", "x \\ \n y": "a blank follows the backslash", "x \\": "ends after a backslash",
	"vramrun -m 1G": "no command", "vramrun A=1": "no command", "vramrun --memm 1G x": "unknown option",
	"\x1b[32mx\x1b[0m": "U+001B", "x caf\xe9": "not valid UTF-8",
	"python t.py \u2013-lr 1": "U+2013", "python t.py \u201ca b\u201d": "U+201C", "python\u00a0t.py": "U+00A0",
	"for\u00a0i\u00a0in\u00a01;\u00a0do\nx\ndone": "U+00A0", "\x1b[32mfor i in 1; do\nx\ndone": "U+001B",
	"x \\ # why\n a.b=1": "a comment follows the backslash", "x \\  # why\n a.b=1": "a comment follows the backslash",
}

func TestWhatWouldBeMisreadIsRefused(t *testing.T) {
	for text, want := range misread {
		for _, first := range []string{"ok", "a=1"} {
			if first != "ok" && (strings.HasPrefix(text, "vramrun") || strings.HasSuffix(text, `\`) || want == "not valid UTF-8" || strings.Contains(want, "like an option")) {
				continue // a script's options are known only when it runs, bash takes a last backslash and any bytes, and a stray option gets a warning
			}
			file := mustRead(t, first+"\n"+text+"\n")
			if len(file.Problems) == 0 || file.Problems[0].Number != 2 || !strings.Contains(file.Problems[0].Err.Error(), want) {
				t.Errorf("%q after %s gives %v, want %q on line 2", text, first, file.Problems, want)
			}
		}
	}
}

func TestACommentDoesNotSplitACommandUnnoticed(t *testing.T) {
	for text, want := range map[string]int{
		"x \\\n  # a=1 \\\n  b.c=2\n": 2, "x \\\n  # a=1 \\\n  # b=1 \\\n  b.c=2\n": 2,
		"x \\\n  # a=1 \\\n  # b=1\ny\n": 0, "x \\\n  # a=1 \\\n\ny\n": 0, "# x \\\ny\n": 0,
	} {
		got := 0
		if problems := mustRead(t, text).Problems; len(problems) > 0 {
			got = problems[0].Number
		}
		if got != want {
			t.Errorf("%q is refused at line %d, want %d", text, got, want)
		}
	}
}

func TestALateVramrunAndADirectiveAreNoted(t *testing.T) {
	file := mustRead(t, "vramrun x\ncd a && vramrun x\n#SBATCH -p gpu\n")
	if len(file.Warnings) != 1 || file.Warnings[0].Number != 2 || file.Directive != 3 {
		t.Errorf("got %+v", file)
	}
}

func TestALoopOnOneLineStaysOneJobUntilTheHintIsFollowed(t *testing.T) {
	for _, text := range []string{"for s in 1 2; do x $s; done", "cd . && for s in 1 2; do x $s; done"} {
		if file := mustRead(t, text); len(file.Lines) != 1 || !strings.Contains(fmt.Sprint(file.Warnings), "put its `done` on a line of its own") {
			t.Errorf("%q gives %+v", text, file)
		}
		if file, err := read(strings.NewReader(strings.Replace(text, "done", "\ndone", 1)), bash); file.Script == "" || file.Warnings != nil {
			t.Errorf("%q on two lines gives %+v and %v", text, file, err)
		}
	}
}

func TestAListThatSharesAVariableIsToldHowToBeAScript(t *testing.T) {
	const text = "A=1; x $A\nA=2; y $A\nz $A\n"
	if file := mustRead(t, text); len(file.Warnings) != 1 || file.Warnings[0].Number != 3 || !strings.Contains(voice.HintOf(file.Warnings[0].Err), "`A=${A-}`") {
		t.Errorf("got %v", file.Warnings)
	}
	if file := mustRead(t, "A=${A-}\n"+text); file.Script == "" || file.Warnings != nil {
		t.Errorf("with the hint followed, got %+v", file)
	}
}

func TestALineWithTeeKeepsItsKeyAndItsHistory(t *testing.T) {
	const text = "vramrun -m auto x | tee out"
	if l := mustRead(t, text).Lines[0]; l.Key != text || l.HistoryText != "x | tee out" || l.Script == l.HistoryText {
		t.Errorf("got %+v", l)
	}
}

func TestLimits(t *testing.T) {
	longest := "x " + strings.Repeat("a", MaxLength-2)
	// The mistakes count as commands, and spare the test the parsing of them all.
	if file := mustRead(t, longest+"\n"+strings.Repeat("-x\n", MaxCommands-1)); len(file.Lines) != 1 || len(file.Problems) != maxProblems {
		t.Errorf("a file at its limits gives %d lines and %d problems", len(file.Lines), len(file.Problems))
	}
	for _, text := range []string{longest + "a", strings.Repeat("x \\\n", MaxJoined) + "y", strings.Repeat("(", MaxLength)} {
		if file := mustRead(t, text); len(file.Problems) != 1 {
			t.Errorf("%.20q gives %v", text, file.Problems)
		}
	}
	for text, want := range map[string]string{
		strings.Repeat("x\n", MaxCommands+1): "200000 commands", "ab\nc\x00": "line 2 has a NUL", asUTF16(sample, binary.LittleEndian): "line 1 has a NUL",
	} {
		if _, err := read(strings.NewReader(text), bash); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q gives %v, want %s", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, text := range savedForms() {
		f.Add(text)
	}
	for _, seeds := range []map[string]string{understood, misread} {
		for text := range seeds {
			f.Add(text)
		}
	}
	for _, text := range dependent {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		file, err := read(strings.NewReader(text), bash)
		if err != nil || len(file.Problems) > 0 {
			return
		}
		previous := 0
		for _, l := range file.Lines {
			if l.Number <= previous || l.Script == "" || l.Name == "" || strings.Contains(fmt.Sprint(l), unknown) {
				t.Fatalf("after line %d comes %#v", previous, l)
			}
			previous = l.Number
			// Its text is what a journal knows it by, so a comment must change nothing.
			again, err := read(strings.NewReader("#\n"+l.Text+" # note\n"), bash)
			if len(again.Lines) == 1 {
				l.Number, l.Order = 2, again.Lines[0].Order
			}
			if err != nil || len(again.Lines) != 1 || !reflect.DeepEqual(again.Lines[0], l) {
				t.Fatalf("%#v with a comment gives %#v, %v", l, again, err)
			}
		}
	})
}
