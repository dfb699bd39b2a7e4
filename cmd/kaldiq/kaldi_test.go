package main

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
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

func TestMonophoneRecipeGivesTheModelOfRunPl(t *testing.T) {
	runPl := kaldiScript(t, "utils/parallel/run.pl")
	if os.Getenv("KALDI_BIN") == "" {
		t.Skip("set KALDI_BIN to the folder of Kaldi's programs")
	}
	r := onOwnCluster(t)
	recipeScript, err := filepath.Abs("../../scripts/recipe")
	if err != nil {
		t.Fatal(err)
	}
	model := func(launcher ...string) string {
		output := r.spawn(append([]string{recipeScript}, launcher...)...).want(0, anything).stdout.String()
		return regexp.MustCompile(`model \w{64}`).FindString(output)
	}
	r.holding()
	if want, got := model("local", runPl), model("held", "kaldiq", "--hold", "60s"); want == "" || got != want {
		t.Errorf("got %q, and run.pl gave %q", got, want)
	}
}
