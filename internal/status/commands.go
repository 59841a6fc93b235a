package status

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"vramrun/internal/fileutil"
	"vramrun/internal/usage"
	"vramrun/internal/voice"
)

var homeDisk fileutil.Disk

// addCommands reads the user's own records, which nobody else can. A home directory that hangs costs only those.
func addCommands(byID map[string]*identity) {
	jobs, err := usage.OwnJobs()
	var drafts []usage.Job
	if err != nil || len(byID) == 0 || homeDisk.Do(time.Second, func() error { drafts = append(jobs.Drafts(), jobs.Batches().Drafts()...); return nil }) != nil {
		return
	}
	namesakes := map[string][]*identity{}
	for _, draft := range drafts {
		if who := byID[draft.ID]; who != nil && who.UID == os.Geteuid() && draft.Directory != nil {
			if who.Command, who.Directory = draft.Command, draft.Directory; draft.Label == nil {
				namesakes[who.Name] = append(namesakes[who.Name], who)
			}
		}
	}
	for _, group := range namesakes {
		tellApart(group)
	}
}

// tellApart gives each job the words that not all have, each with its option, and its directory if those differ.
func tellApart(group []*identity) {
	const most = 50 // a page that is this crowded shows no more
	others := group[:min(len(group), most)]
	for _, who := range group {
		var words []string
		for i, word := range who.Command {
			if !slices.ContainsFunc(others, func(other *identity) bool { return i >= len(other.Command) || other.Command[i] != word }) {
				continue
			}
			if i > 0 && strings.HasPrefix(who.Command[i-1], "-") && !slices.Contains(words, who.Command[i-1]) {
				words = append(words, who.Command[i-1])
			}
			words = append(words, word)
		}
		if who.difference = voice.ShellWords(words); slices.ContainsFunc(others, func(other *identity) bool { return *other.Directory != *who.Directory }) {
			who.difference = voice.Invocation(words, *who.Directory)
		}
	}
}

// invocation has the directory, and the words that the title doesn't.
func (who identity) invocation(title string) string {
	if who.Directory == nil {
		return ""
	}
	words := who.Command
	for word := range strings.FieldsSeq(title) {
		if len(words) > 0 && filepath.Base(words[0]) == word {
			words = words[1:]
		}
	}
	return voice.Invocation(words, *who.Directory)
}
