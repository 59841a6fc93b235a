package status

import (
	"context"
	"errors"
	"os"
	"slices"

	"vramrun/internal/cli"
	"vramrun/internal/report"
	"vramrun/internal/voice"
)

// ErrUnfit is --doctor's verdict on a machine where a job could not run.
var ErrUnfit = errors.New("a job could not run here")

type result string

const (
	fine result = "ok"
	// impaired: jobs run, but something is slow or goes unchecked.
	impaired result = "warning"
	fatal    result = "problem"
)

// diagnosis is --doctor --json.
type diagnosis struct {
	Version int     `json:"version"`
	CanRun  bool    `json:"can_run"`
	Checks  []check `json:"checks"`
}

type check struct {
	Name    string  `json:"name"`
	Result  result  `json:"result"`
	Message string  `json:"message"`
	Remedy  *string `json:"remedy"`
}

func passed(name, message string) check { return check{Name: name, Result: fine, Message: message} }

func warning(name, message, remedy string) check { return check{name, impaired, message, &remedy} }

func problem(name string, err error, remedy string) check {
	if hint := voice.HintOf(err); hint != "" {
		remedy = hint
	}
	return check{name, fatal, err.Error(), &remedy}
}

// Doctor prints the checks of --doctor, and returns ErrUnfit if a job could not run.
func Doctor(options cli.Options) error {
	d := diagnosis{Version: 1, Checks: examine(context.Background(), options)}
	d.CanRun = !slices.ContainsFunc(d.Checks, func(c check) bool { return c.Result == fatal })
	var err error
	if options.JSON {
		err = report.PrintJSON(d)
	} else {
		_, err = os.Stdout.WriteString(d.draw().String())
	}
	if err != nil || d.CanRun {
		return err
	}
	return ErrUnfit
}

func (d diagnosis) draw() *page {
	const resultWidth, nameWidth = 9, 13
	p := newPage()
	styles := map[result]style{fine: green, impaired: yellow, fatal: red}
	for _, c := range d.Checks {
		p.wrap(p.paint(styles[c.Result], cell(string(c.Result), resultWidth))+cell(c.Name, nameWidth), resultWidth+nameWidth, voice.Printable(c.Message))
		if c.Remedy != nil {
			p.wrap(cell("", resultWidth+nameWidth), resultWidth+nameWidth, "remedy: "+voice.Printable(*c.Remedy))
		}
	}
	return p
}
