package batch

import (
	"bytes"
	"maps"
	"os"
	"slices"
	"testing"
)

const sampleValues = "../../testdata/formats/batch-values-1.json"

// The sample is what version 1 wrote. It must never be changed to suit the code.
func TestValuesOfVersion1StillOpen(t *testing.T) {
	content, err := os.ReadFile(sampleValues)
	if err != nil {
		t.Fatal(err)
	}
	values, err := parseValues(bytes.NewReader(content))
	if err != nil || !slices.Contains(slices.Collect(maps.Values(values)), "2026\xff") {
		t.Errorf("got %q, %v", values, err)
	}
}

func FuzzValues(f *testing.F) {
	f.Add([]byte(`{"vramrun_values":1,"values":{"a-1":"/w=="}}`))
	f.Add([]byte(`{"vramrun_values":2,"values":[]}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		if values, err := parseValues(bytes.NewReader(content)); (values == nil) == (err == nil) {
			t.Errorf("got %q and %v, want one of them", values, err)
		}
	})
}
