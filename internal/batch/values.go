package batch

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"

	"vramrun/internal/batch/journal"
	"vramrun/internal/voice"
)

// valuesName is where release 0.1.0 kept what a script would work out differently a second time, such as a date.
const valuesName = ".values"

const valuesVersion = 1

type storedValues struct {
	Version int `json:"vramrun_values"`
	// Values are bytes, since JSON would spoil text that is not UTF-8.
	Values map[string][]byte `json:"values"`
}

// readValues returns none if no script has run in the directory.
func readValues(dir string) (map[string]string, error) {
	path := filepath.Join(dir, valuesName)
	file, err := journal.OpenRegular(path)
	if errors.Is(err, fs.ErrNotExist) || !exists(filepath.Join(dir, journalName)) {
		return nil, nil
	}
	var values map[string]string
	if err == nil {
		defer file.Close()
		values, err = parseValues(file)
	}
	if err != nil {
		return nil, voice.WithHint(fmt.Errorf("cannot read %s: %w", path, unwrapPath(err)),
			"remove it, and the script works out values such as its dates afresh; the jobs that use those then run again")
	}
	return values, nil
}

func parseValues(content io.Reader) (map[string]string, error) {
	var stored storedValues
	switch err := json.NewDecoder(content).Decode(&stored); {
	case stored.Version > valuesVersion:
		return nil, fmt.Errorf("it is of version %d, and this vramrun reads up to %d", stored.Version, valuesVersion)
	case err != nil || stored.Version < 1:
		return nil, errors.New("it is damaged")
	}
	values := map[string]string{}
	for key, value := range stored.Values {
		values[key] = string(value)
	}
	return values, nil
}
