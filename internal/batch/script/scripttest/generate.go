package scripttest

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// generator writes scripts whose outcome under bash does not depend on timing.
type generator struct {
	*rand.Rand
	// ordered is set for a script with &. Stage counts its top-level parts, each of which ends before the next.
	ordered bool
	stage   int
	// serial numbers programs and variables, and values are the variables in scope.
	serial int
	values []string
	// mayFail is unset under set -e, so that most of the script runs.
	mayFail bool
}

// Generate writes a sweep script, the same for the same seed.
func Generate(seed uint64) string {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0))}
	options := g.pick("", "", "set -e", "set -euo pipefail", "set -u", "set -x")
	g.ordered = g.IntN(2) == 0
	g.mayFail = !strings.Contains(options, "-e")
	lines := []string{options, `top=$PWD name='a b' count=0 rates=(0.1 "1e-3 x") pids=()`, "declare -A size=([gpt-2]=1 [t5]=2)", "mkdir -p logs"}
	if g.ordered {
		lines = append(lines, "python first.py &", "wait")
	}
	for range 2 + g.IntN(3) {
		g.stage++
		lines = append(lines, g.setUp(), g.part(2))
		if g.ordered {
			lines = append(lines, "wait")
		}
		if g.ordered && !g.mayFail && g.IntN(8) == 0 {
			lines = append(lines, "python last.py --exit 4")
		}
	}
	return strings.Join(lines, "\n") + "\n"
}

func (g *generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g *generator) fresh(prefix string) string {
	g.serial++
	return fmt.Sprint(prefix, g.serial)
}

func (g *generator) word() string {
	if len(g.values) > 0 && g.IntN(2) == 0 {
		return fmt.Sprintf(g.pick(`$%s`, `"$%s"`, `x${%s}y`, `"${%s%%.*}"`, `"$(echo "$%s" | tr a-z A-Z)"`), g.pick(g.values...))
	}
	return g.pick(`plain`, `'it''s'`, `"q\"\$"`, `$name`, `"$name"`, `""`, `"${rates[@]}"`, `${rates[1]}`, `${size[gpt-2]}`, `$((count * 2))`,
		`{x,y}`, `"$INHERITED"`, `${missing:-none}`, `$'t\tb'`, `é世`, `~/d`, `"$top"/data/*.csv`, "`basename \"$PWD\"`", `"\\"`, `a\ b`, `'#'`)
}

func (g *generator) setUp() string {
	return g.pick("", "# note", `echo "at $count"`, "count=$((count + 1))", "let count+=2", `name="$name"+`, `rates+=("r$count")`, `size[gpt-2]=$count`,
		`export MODE="m $count"`, `declare -x LEVEL=$count`, "unset MODE", "export INHERITED=changed", `cd "$top/data"`, `cd "$top"`,
		`source "$top/venv/bin/activate"`, `. "$top/conf/a.sh"`, `mkdir -p "$top/made/$count" && cd "$top/made/$count"`, "umask 027",
		`IFS=, read -r name _ <<<"p q,$count"`, `printf -v name %03d "$count"`, `if ((count % 2)); then name=odd; else name=even; fi`,
		`echo "$count" >>"$top/notes"`, `rm -rf "$top/fresh"; mkdir "$top/fresh"; echo "$name" >"$top/fresh/$count"`, `name=$(python -m pick $count | wc -c)`,
		`[ -e "$top/notes" ] || name=first`, `ls "$top/conf" | tee "$top/listed" | wc -l`)
}

// program has a log of its own, whatever the loops around it.
func (g *generator) program() string {
	id := g.fresh("p")
	text := fmt.Sprintf("%s%s %s.py %s %s", g.pick("", "", "SEED=$count ", `A="$name" B=2 `), g.pick("python", "python", "nohup python", "env C=3 python", "train"), id, g.word(), g.word())
	if g.ordered {
		text += fmt.Sprintf(" \\\n  --stage %d --after %d", g.stage, g.stage-1)
	}
	log := `"$top/logs/` + id + `"`
	if g.IntN(6) == 0 {
		return text + g.pick(" 2>&1 | tee -a ", " | sort >>") + log
	}
	if g.mayFail && g.IntN(8) == 0 {
		text += " --exit 3"
	}
	return text + g.pick("", "", " >>"+log, " >>"+log+" 2>&1", " &>>"+log, ` - <<<"$name"`, ` - <"$top/data/seeds"`)
}

// job is what one shell runs.
func (g *generator) job() string {
	text := g.program()
	switch g.IntN(10) {
	case 0:
		text += " && " + g.program()
	case 1:
		text += ` || echo "failed $count"`
	case 2:
		text = fmt.Sprintf("(cd \"$top/conf\"; export INNER=1\n%s\n%s)", text, g.program())
	case 3:
		text = fmt.Sprintf("CUDA_VISIBLE_DEVICES=1 %s", text)
		text = fmt.Sprintf("{ %s; }", text)
	case 4:
		text = fmt.Sprintf("eval '%s'", strings.ReplaceAll(text, "'", `'\''`))
	}
	if g.ordered && g.IntN(3) > 0 {
		text += g.pick(" &", " &", " &\npids+=($!)", " & sleep 0")
	}
	return text
}

func (g *generator) part(depth int) string {
	if depth == 0 {
		return g.job()
	}
	name := g.fresh("v")
	body := func(values ...string) string {
		g.values = append(g.values, values...)
		defer func() { g.values = g.values[:len(g.values)-len(values)] }()
		return strings.Join([]string{g.pick("", g.setUp()), g.part(depth - 1), g.pick("", "echo next", "count=$((count + 1))")}, "\n")
	}
	switch g.IntN(11) {
	case 0, 1, 2:
		list := g.pick(`a "b c"`, `"${rates[@]:0:2}"`, "{1..2}", "$(seq 2)", `"$top"/data/*.csv`, `"${!size[@]}"`)
		return fmt.Sprintf("for %s in %s\ndo\n%s\ndone", name, list, body(name))
	case 3:
		return fmt.Sprintf("for ((%s = 0; %[1]s < 3; %[1]s++)); do\n[ $%[1]s = 1 ] && %s\n%s\ndone", name, g.pick("continue", "break"), body(name))
	case 4:
		input := g.pick(`<"$top/data/seeds"`, `< <(seq 2)`, `< <(cat "$top/data/seeds")`)
		return fmt.Sprintf("while read -r %s; do\n%s\ndone %s", name, body(name), input)
	case 5:
		return fmt.Sprintf("%s=0\nwhile [ $%[1]s -lt 2 ]; do\n%s\n%[1]s=$((%[1]s + 1))\ndone", name, body(name))
	case 6:
		return fmt.Sprintf("f%s() {\nlocal %[1]s=$1\n%s\n}\nf%[1]s one\nf%[1]s \"$name\"", name, body(name))
	case 7:
		return fmt.Sprintf("if [[ $name == a* ]]; then\n%s\nelse\n%s\nfi", body(), body())
	case 8:
		return fmt.Sprintf("case $count in\n0 | 2)\n%s\n;;\n*)\n%s\n;;\nesac", body(), body())
	default:
		return g.job()
	}
}
