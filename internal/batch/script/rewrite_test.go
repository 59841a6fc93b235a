package script

import (
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"vramrun/internal/batch/plan"
	"vramrun/internal/batch/script/scripttest"
)

// listener keeps what the rewriter says.
type listener struct {
	Host
	warnings []string
}

func (l *listener) Warn(problem plan.Problem) { l.warnings = append(l.warnings, problem.Err.Error()) }
func (l *listener) Suggest(int)               {}

func TestParallelOverlapsOnlyIndependentTurns(t *testing.T) {
	for text, why := range map[string]string{
		`for s in 1 2; do python a.py $s; python b.py $s > $s.log; done`:                                  "",
		`for s in 1 2; do name=run$s; mkdir -p logs; python a.py | tee logs/$name; done`:                  "",
		`for s in 1 2; do if [ $s = 1 ]; then lr=1; else lr=2; fi; python a.py $lr; done`:                 "",
		`for s in 1 2; do n=$s; python a.py $n; done; for s in 1 2; do n=$s; python b.py $n; done`:        "",
		`for ((i = 0; i < 2; i++)); do [ -e $i ] && continue; (cd $i; python a.py); done`:                 "",
		`while read -r a b; do python a.py $a > $b; done < list`:                                          "",
		`run() { local n=$1; cp base $n.yaml; python a.py $n || return; }; for s in 1 2; do run $s; done`: "",
		`run() { python a.py $1 > $1.log; }; run 1; run 2`:                                                "",
		`for s in 1 2; do export SEED=$s; python a.py; done`:                                              "",
		`for s in 1 2; do export SEED=$s; python a.py; done; python b.py`:                                 "carry $SEED",
		`for s in 1 2; do python a.py --from $last; last=$s; done`:                                        "carry $last",
		`for s in 1 2; do [ $s = 1 ] && lr=1; python a.py $lr; done`:                                      "carry $lr",
		`for s in 1 2; do python a.py $s || failed=1; done; exit $failed`:                                 "carry $failed",
		`for s in 1 2; do python a.py $((i++)); done`:                                                     "carry $i",
		`i=0; while [ $i -lt 2 ]; do python a.py $i; i=$((i + 1)); done`:                                  "carry $i",
		`run() { all+=($1); python a.py; }; run 1; run 2; echo ${all[@]}`:                                 "carry $all",
		`for s in 1 2; do tag=$(date +%s); python a.py > $tag.log; done`:                                  "write one file",
		`for s in 1 2; do sed -i "s/x/$s/" config; python a.py; done`:                                     "share one file",
		`for s in 1 2; do python a.py $s; cp out/model $s.pt; done`:                                       "share one file",
		`for s in 1 2; do python a.py $s && break; done`:                                                  "use break",
		`source lib.sh; for s in 1 2; do defined_there $s; done`:                                          "use defined_there",
	} {
		host := &listener{}
		code, err := newSession(Options{Host: host, Parallel: true}).rewrite(text, "", context{main: true})
		if said := strings.Join(host.warnings, "\n"); err != nil || strings.Contains(code, "__vr_turn ") != (why == "") || !strings.HasSuffix(said, why) {
			t.Errorf("%s\nwant %q, got %q, %v", text, why, said, err)
		}
	}
}

// FuzzRewrite has bash take the rewritten text wherever it takes the script, with each line in its place.
func FuzzRewrite(f *testing.F) {
	scripts := scripttest.Scripts()
	for i, name := range slices.Sorted(maps.Keys(scripts)) {
		f.Add(scripts[name], i%2 == 0, i%3 == 0)
	}
	bash, err := exec.LookPath("bash")
	if err != nil {
		f.Skip(err)
	}
	f.Fuzz(func(t *testing.T, text string, parallel, preview bool) {
		text += "\n"
		code, err := newSession(Options{Host: &listener{}, Parallel: parallel, Preview: preview}).rewrite(text, "run.sh", context{main: true})
		if err != nil || strings.ContainsAny(text, "\x00\r") || Check(bash, text) != nil {
			return
		}
		if problems := Check(bash, code); problems != nil || !preview && strings.Count(code, "\n") != strings.Count(text, "\n") {
			t.Errorf("%v in:\n%s", problems, code)
		}
	})
}
