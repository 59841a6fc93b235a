package voice

import (
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/go-multierror"
)

type hinted struct {
	error
	hint string
}

func (h hinted) Unwrap() error { return h.error }

// WithHint attaches the next step to an error.
func WithHint(err error, format string, args ...any) error {
	return hinted{err, fmt.Sprintf(format, args...)}
}

// HintOf returns the next step attached to err, or "".
func HintOf(err error) string {
	found, _ := errors.AsType[hinted](err)
	return found.hint
}

// Causes splits an error that gathers several.
func Causes(err error) (causes []error) {
	several, ok := errors.AsType[*multierror.Error](err)
	if !ok {
		return []error{err}
	}
	for _, one := range several.Errors {
		causes = append(causes, Causes(one)...)
	}
	return causes
}

// Messages gives each cause of err on a line, without hints. It is "" for nil.
func Messages(err error) string {
	if err == nil {
		return ""
	}
	var lines []string
	for _, cause := range Causes(err) {
		lines = append(lines, cause.Error())
	}
	return strings.Join(lines, "\n")
}
