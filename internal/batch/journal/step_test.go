package journal

import "testing"

func TestAScriptsJobsAndStepsAreThoseOfItsRuns(t *testing.T) {
	const (
		planned = `{"event":"begin","batch":"a","script":true,"lines":[{"key":"old"}]}` + "\n"
		first   = `{"event":"begin","batch":"b","digest":"d"}
{"event":"step","batch":"b","step":{"key":"s"}}
{"event":"arise","batch":"b","lines":[{"key":"k"}]}
{"event":"end","batch":"b","key":"k","status":"succeeded"}
`
		resumed = `{"event":"begin","batch":"c","digest":"d"}
{"event":"again","batch":"c","key":"k"}
`
		afresh = `{"event":"begin","batch":"c","digest":"d","afresh":true}` + "\n"
	)
	type counts struct{ lines, planned, steps, results int }
	for records, want := range map[string]counts{first: {1, 0, 1, 1}, planned + first: {1, 1, 1, 1}, first + resumed: {0, 0, 1, 0}, first + afresh: {0, 0, 0, 1}} {
		h, err := Parse([]byte(header + records))
		if got := (counts{len(h.Begin.Lines), len(h.Planned), len(h.Steps), len(h.Last)}); err != nil || h.Damaged != nil || got != want {
			t.Errorf("got %+v and %v, want %+v, from:\n%s", got, err, want, records)
		}
	}
}
