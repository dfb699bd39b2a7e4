package journal

import (
	"bytes"
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"kaldiq/queue/folder"
)

// Colleagues read journals, and a value that sbatch is to export may be a secret. So a record with
// one goes to a file that is the user's alone, and the journal has it without its options and flags.

// PrivatePath is where a journal's private records are.
func PrivatePath(journal string) string {
	return strings.TrimSuffix(journal, folder.JournalSuffix) + ".private"
}

// hasSecret looks at what was typed too: a local call has no plan, and a later flag hides an earlier one.
func (v Variant) hasSecret(typed ...string) bool {
	for _, flag := range v.Plan.Flags {
		typed = append(typed, strings.Join(flag.Words, " "))
	}
	line := strings.Join(typed, " ")
	return strings.Contains(line, "--exp") && regexp.MustCompile(`--exp\w*[= ]+\S*=`).MatchString(line)
}

// public returns what others may see of a record, and whether that is less than all.
func public(record Record) (shown Record, withheld bool) {
	switch {
	case record.Setup != nil && record.Setup.hasSecret(record.Setup.typed()...):
		setup := *record.Setup
		setup.Private, setup.Plan, setup.Options, setup.Short, setup.Settings.Sbatch = true, Plan{}, nil, nil, nil
		return Record{Setup: &setup}, true
	case record.Added != nil && record.Added.hasSecret():
		return Record{Added: &Added{Tasks: record.Added.Tasks, Variant: Variant{Request: record.Added.Request, Private: true}}}, true
	}
	return record, false
}

func (s *Setup) typed() []string {
	words := slices.Concat(s.Settings.Sbatch, s.Short)
	for _, option := range s.Options {
		words = append(words, "--"+option.Name, option.Text)
	}
	return words
}

// variantOf returns that of a record which has one.
func variantOf(record Record) *Variant {
	switch {
	case record.Setup != nil:
		return &record.Setup.Variant
	case record.Added != nil:
		return &record.Added.Variant
	}
	return nil
}

// reveal puts the private record in the place of what was shown of it, if we may read that and trust it.
func (r *Reader) reveal(record Record) Record {
	shown := variantOf(record)
	if shown == nil || !shown.Private {
		return record
	}
	if r.private == nil {
		r.private = readPrivate(r.Path())
	}
	return cmp.Or(r.private[shown.Request.Variant], record)
}

func readPrivate(journal string) map[int]Record {
	records := map[int]Record{}
	content, _ := folder.ReadGuarded(PrivatePath(journal)) // what is not read stays private
	for line := range bytes.Lines(content) {
		var record Record
		if json.Unmarshal(line, &record) == nil && variantOf(record) != nil {
			records[variantOf(record).Request.Variant] = record
		}
	}
	return records
}
