package batch

import (
	"crypto/sha256"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"vramrun/internal/batch/shell"
)

// The parts of names that decide whether a value may set a job's size. In doubt it may, since too small a booking harms neighbours.
const (
	sizeWords = " b bs bsz mbs n d size arch architecture backbone net network encoder decoder len length seq ctx context tokens" +
		" cfg conf dim dims hidden width height depth layer layers heads channels embd embed res resolution img imgsz crop patch" +
		" precision dtype fp16 bf16 amp bits quant quantization rank dataset beams envs experts nproc processes mem memory vram gb mb "
	otherWords = " seed out output save log logdir "
	// modelWords are found in values, as in gpt2-large.
	modelWords = " tiny mini small base medium large xl xxl huge giant "
	families   = " resnet resnext wrn vgg densenet efficientnet mobilenet convnext vit deit swin yolo yolov unet bert roberta gpt t llama qwen gemma phi "
	// A file with one of these endings is a script or its settings.
	definingFiles = " .py .sh .jl .R .lua .ipynb .yaml .yml .json .toml .cfg .ini .gin "
)

// likeness is equal for lines that should need about as much memory.
type likeness [sha256.Size]byte

// likenessOf takes in the programs, scripts and options, but of their values only what plainly sets the size.
func likenessOf(l *line) likeness {
	parts := []string{strconv.Itoa(l.request.gpus)}
	for _, command := range l.Commands {
		words := shell.Unwrap(command)
		parts = append(parts, "\n"+words[0], shell.ProgramOf(words))
		// Inline code, as after sh -c, is read as more words.
		words = strings.Fields(strings.Join(words[1:], " "))
		previous, first := "", true
		for a := range argumentsOf(words) {
			switch {
			case a.name != "":
				parts, previous = append(parts, a.name), a.name
			case first && len(a.value) > 2 && !strings.ContainsFunc(a.value, func(r rune) bool { return !unicode.IsLetter(r) }):
				parts = append(parts, a.value) // a subcommand
			}
			// An option may have several values, as in --img 640 480.
			parts, first = append(parts, sizeIn(previous, a.value)...), first && shell.Among(definingFiles, path.Ext(a.value))
		}
	}
	// The key also has the directory and the variables.
	words := strings.Fields(l.Key + " " + l.Values)
	for i, word := range words {
		if name, value, assigns := strings.Cut(word, "="); assigns && !isOption(word) && name != poolVariable {
			parts = append(parts, sizeIn(strings.ToLower(name), value)...)
		} else if i > 0 && words[i-1] == "cd" {
			parts = append(parts, word)
		}
	}
	if len(l.Commands) == 0 || strings.Contains(l.Key, "<<") {
		parts = append(parts, l.Key) // the words don't tell what it runs
	}
	return sha256.Sum256([]byte(strings.Join(parts, "\x00")))
}

// sizeIn is what of an option's value may set the size: all of it, some words, or nothing.
func sizeIn(name, value string) (parts []string) {
	hasAny := func(list string) bool {
		return slices.ContainsFunc(wordsIn(name, "0123456789"), func(word string) bool { return shell.Among(list, word) })
	}
	setsSize := hasAny(sizeWords) || shell.Among(definingFiles, path.Ext(value)) ||
		slices.ContainsFunc([]string{"batch", "model", "config", "size", "seqlen", "maxlen"}, func(word string) bool { return strings.Contains(name, word) })
	if setsSize && !hasAny(otherWords) {
		return []string{value}
	}
	for _, word := range wordsIn(strings.ToLower(value), "0123456789.") {
		unit := strings.TrimLeft(word, "0123456789.x")
		if at := strings.IndexAny(word, "0123456789"); at == 0 && shell.Among(" k m g t b kb mb gb kib mib gib ", unit) ||
			at > 0 && shell.Among(families, word[:at]) || shell.Among(modelWords, word) || len(word) > 1 && shell.Among(families, word) {
			parts = append(parts, word)
		}
	}
	return parts
}

// wordsIn splits at whatever is neither a letter nor one of these.
func wordsIn(text, also string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) && !strings.ContainsRune(also, r) })
}
