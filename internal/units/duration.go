package units

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const (
	day = 24 * time.Hour
	// maxDuration leaves room to add durations to one another and to a time.
	maxDuration = 100 * 365 * day
)

// ParseDuration reads Go's forms (90s, 1h30m), days (2d, 1d12h) and bare seconds.
func ParseDuration(text string) (time.Duration, error) {
	rest, days := strings.TrimSpace(text), 0.0
	switch number, unit := cutNumber(rest); {
	case number == "":
	case unit == "":
		rest += "s"
	case unit == "d" || len(unit) > 1 && unit[0] == 'd' && unit[1] >= '0' && unit[1] <= '9':
		days, _ = strconv.ParseFloat(number, 64) // out of range gives +Inf, refused below
		rest = cmp.Or(unit[1:], "0")
	}
	duration, err := time.ParseDuration(rest)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%q is not a duration; write one like 30s, 10m, 1h30m or 2d", text)
	case duration < 0:
		return 0, fmt.Errorf("%q is negative; give a duration of 0 or more", text)
	case days*float64(day)+float64(duration) > float64(maxDuration):
		return 0, fmt.Errorf("%q is too long a duration", text)
	}
	return time.Duration(days*float64(day)) + duration, nil
}

// Duration writes a length of time for a message: "0.4s", "4m12s", "2d3h".
func Duration(d time.Duration) string {
	if d < 10*time.Second {
		return tenths(max(d, 0).Seconds()) + "s"
	}
	d = d.Round(time.Second)
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return twoUnits(d, time.Minute, "m", time.Second, "s")
	case d < day:
		return twoUnits(d, time.Hour, "h", time.Minute, "m")
	default:
		return twoUnits(d, day, "d", time.Hour, "h")
	}
}

func twoUnits(d, major time.Duration, majorName string, minor time.Duration, minorName string) string {
	text := fmt.Sprintf("%d%s", d/major, majorName)
	if rest := d % major / minor; rest > 0 {
		text += fmt.Sprintf("%d%s", rest, minorName)
	}
	return text
}
