package report

import (
	"os"
	"regexp"
	"syscall"
	"testing"
)

func experimentsIn(tree *Tree) []string {
	var names []string
	for _, j := range tree.Journals {
		names = append(names, j.Experiment)
	}
	return names
}

func TestFindNamesExperiments(t *testing.T) {
	r := newRecipe(t)
	for _, name := range []string{
		"q/a.jsonl", "exp/mono/q/a.jsonl", "exp/denlats/log/7/q/a.jsonl", "exp/logs/q/a.jsonl",
		"exp/mono/q/a.work/q/a.jsonl", "exp/mono/q/acc.sh", "exp/mono/a.jsonl", ".snapshot/exp/q/a.jsonl", ".kaldiq/q/a.jsonl",
	} {
		r.write(name, "")
	}
	wantEqual(t, "experiments", experimentsIn(r.tree()), []string{".", "exp/denlats", "exp/logs", "exp/mono"})

	tree, err := Find(r.dir, regexp.MustCompile("^exp/(den|mono)"), nil)
	r.must(err)
	wantEqual(t, "matching", experimentsIn(tree), []string{"exp/denlats", "exp/mono"})
	wantEqual(t, "unmatched", tree.Unmatched(), 2)
	wantEqual(t, "path", tree.Journals[1].Path, r.dir+"/exp/mono/q/a.jsonl")
}

func TestFindFollowsLinksOnce(t *testing.T) {
	r := newRecipe(t)
	r.write("scratch/mono/q/a.jsonl", "")
	r.write("other-recipe/q/a.jsonl", "")
	r.write("s5/data/train/q/a.jsonl", "")
	r.link("s5/exp", "../scratch")
	r.link("s5/alias", "data")
	r.link("scratch/mono/again", "..")
	r.link("s5/above", "..")
	r.link("s5/loop", "loop")
	r.link("s5/unmounted", "/no/such/disk")
	r.link("s5/final.mdl", "40.mdl")
	r.dir += "/s5"
	wantEqual(t, "experiments", experimentsIn(r.tree()), []string{"data/train", "exp/mono"})
	wantEqual(t, "warnings", len(r.warnings), 2)
}

func TestFindSkipsAnUnreadableFolder(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root reads every folder")
	}
	r := newRecipe(t)
	r.write("exp/a/q/a.jsonl", "")
	r.must(os.Mkdir(r.path("exp/secret"), 0))
	wantEqual(t, "experiments", experimentsIn(r.tree()), []string{"exp/a"})
	wantEqual(t, "warnings", r.warnings, []string{"skipped the folder exp/secret: permission denied"})
}

func TestFindRefusesWhatIsNoFolder(t *testing.T) {
	r := newRecipe(t)
	r.must(syscall.Mkfifo(r.path("pipe"), 0o666))
	for _, name := range []string{"pipe", "missing"} {
		if _, err := Find(r.path(name), nil, nil); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func TestStepOf(t *testing.T) {
	for log, want := range map[string]string{
		"../log/acc.3.JOB.log":        "acc",
		"../log/7/decode_den.JOB.log": "decode_den",
		"score.10.0.5.log":            "score",
		"make_mfcc_train_10k.JOB.log": "make_mfcc_train_10k",
		"get_utt2dur.JOB.log":         "get_utt2dur",
		"iter3_JOB_valid.log":         "iter_valid",
		"JOB.log":                     "task",
		"/dev/null":                   "/dev/null",
	} {
		wantEqual(t, log, StepOf(log, "JOB"), want)
	}
}
