package units

import (
	"strings"
	"testing"
	"time"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]Size{
		"20G": {Bytes: 20 * GiB}, "20g": {Bytes: 20 * GiB}, "20GB": {Bytes: 20 * GiB}, "20GiB": {Bytes: 20 * GiB},
		" 20 GiB ": {Bytes: 20 * GiB}, "20Gi": {Bytes: 20 * GiB}, "1.5G": {Bytes: 1536 * MiB}, ".5t": {Bytes: 512 * GiB},
		"512M": {Bytes: 512 * MiB}, "50%": {Percent: 50}, "100 %": {Percent: 100},
	} {
		if got, err := ParseSize(text); err != nil || got != want {
			t.Errorf("%q is %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"20": "20G for GiB or 20M for MiB", "": "not a size", "-1G": "not a size", "1,5G": "not a size", "1e3G": "not a size",
		"NaNG": "not a size", "0G": "above zero", "0": "above zero", "101%": "more than a whole GPU", "20X": "unknown unit",
		"99999999999T": "too large", strings.Repeat("9", 400) + "G": "too large",
	} {
		if _, err := ParseSize(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func TestParseDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "90": 90 * time.Second, "0.5": time.Second / 2, "1h30m": 90 * time.Minute, "250ms": time.Second / 4,
		"2d": 48 * time.Hour, "1d12h": 36 * time.Hour, "0.5d": 12 * time.Hour,
	} {
		if got, err := ParseDuration(text); err != nil || got != want {
			t.Errorf("%q is %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "soon", "-5s", "-1", "d", "1d5", "1w", "99999999d", "99999999999999999999"} {
		if got, err := ParseDuration(text); err == nil {
			t.Errorf("%q is accepted as %v", text, got)
		}
	}
}

func TestFormatting(t *testing.T) {
	over, limit := Pair(4*GiB+1, 4*GiB)
	for _, c := range [][2]string{
		{Bytes(20 * GiB), "20 GiB"}, {Bytes(11469 * MiB), "11.2 GiB"}, {Bytes(731 * MiB), "731 MiB"}, {Bytes(-5), "0 MiB"},
		{Bytes(GiB - 1), "1 GiB"}, {over, "4097 MiB"}, {limit, "4096 MiB"},
		{FlagAtMost(23*GiB + 1000*MiB), "23.9G"}, {FlagAtLeast(23*GiB + 1000*MiB), "24G"}, {FlagAtLeast(MiB + 1), "2M"},
		{Duration(400 * time.Millisecond), "0.4s"}, {Duration(252 * time.Second), "4m12s"}, {Duration(time.Hour), "1h"},
		{Duration(51 * time.Hour), "2d3h"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func FuzzSize(f *testing.F) {
	for _, seed := range []string{"20G", "1.5 MiB", "50%", "20", "1024T", "0.000000001K"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, err := ParseSize(text)
		if err != nil {
			return
		}
		bytes := size.Of(80 * GiB)
		if bytes < 1 || bytes > MaxBytes {
			t.Fatalf("%q is %d bytes", text, bytes)
		}
		if again, err := ParseSize(FlagAtLeast(bytes)); err != nil || again.Bytes < bytes {
			t.Fatalf("%d bytes is written as %s, which reads as %v, %v", bytes, FlagAtLeast(bytes), again, err)
		}
	})
}

func FuzzDuration(f *testing.F) {
	for _, seed := range []string{"0", "1.5", "1d12h", "36500d", "2562047h"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if duration, err := ParseDuration(text); err == nil && (duration < 0 || duration > maxDuration) {
			t.Fatalf("%q is %v", text, duration)
		}
	})
}
