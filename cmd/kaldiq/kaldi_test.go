package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// kaldiScript is a path under Kaldi's egs/wsj/s5.
func kaldiScript(t *testing.T, path string) string {
	t.Helper()
	root := os.Getenv("KALDI_ROOT")
	if root == "" {
		t.Skip("set KALDI_ROOT to a checkout of Kaldi")
	}
	return filepath.Join(root, "egs/wsj/s5", path)
}

func TestKaldisToolsReadOurLogsAndStatuses(t *testing.T) {
	summarize, retry := kaldiScript(t, "utils/summarize_logs.pl"), kaldiScript(t, "utils/parallel/retry.pl")
	r := onSharedCluster(t)
	r.start("--num-threads", "4", "JOB=1:2", "log/acc.JOB.log", "sleep", "1").want(0)
	r.match("the summary", r.spawn(summarize, "log").want(0, anything).stdout.String(), `^total_cpu_time=[1-9]\d* clock_time=\d+ total_threads=8 group=log/acc`)

	r.spawn(retry, "slurm.pl", "again/x.log", "mkdir", "tried", "&&", "exit", "5", "||", "true").want(0, `job failed; renaming log file`)
}

// wantModelOfRunPl trains a monophone model with run.pl, and with each launcher. size is scripts/recipe's options.
func (r *recipe) wantModelOfRunPl(size string, launchers ...string) {
	runPl := kaldiScript(r.T, "utils/parallel/run.pl")
	if os.Getenv("KALDI_BIN") == "" {
		r.Skip("set KALDI_BIN to the folder of Kaldi's programs")
	}
	recipeScript, err := filepath.Abs("../../scripts/recipe")
	if err != nil {
		r.Fatal(err)
	}
	r.extraPatience = 5 * time.Minute
	model := func(dir string, launcher ...string) string {
		output := r.spawn(slices.Concat([]string{recipeScript}, strings.Fields(size), []string{dir}, launcher)...).want(0, anything).stdout.String()
		return regexp.MustCompile(`model \w{64}`).FindString(output)
	}
	want := model("local", runPl)
	for i, launcher := range launchers {
		if got := model(strconv.Itoa(i), strings.Fields(launcher)...); want == "" || got != want {
			r.Errorf("%s: got %q, and run.pl gave %q", launcher, got, want)
		}
	}
}

func TestMonophoneRecipeGivesTheModelOfRunPl(t *testing.T) {
	onOwnCluster(t).holding().wantModelOfRunPl("--passes 8", "kaldiq --hold 60s")
}
