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

func kaldiPrograms(t *testing.T) string {
	t.Helper()
	if os.Getenv("KALDI_BIN") == "" {
		t.Skip("set KALDI_BIN to the folder of Kaldi's programs")
	}
	return os.Getenv("KALDI_BIN")
}

func TestADamagedLatticeFailsItsPipeline(t *testing.T) {
	int2sym, programs := kaldiScript(t, "utils/int2sym.pl"), kaldiPrograms(t)
	r := onSharedCluster(t).holding()
	r.write("path.sh", "ulimit -c 0; export PATH="+programs+":$PATH\n")
	r.write("words.txt", "<eps> 0\nyes 1\nno 2\n")
	r.shell(`. ./path.sh; for n in {1..8}; do printf 'utt%d\n0 1 1 1,1,1_2\n1 2 2 1,1,3_4\n2 0,0,\n\n' $n; done | lattice-copy ark:- ark:whole
		head -c $(($(wc -c <whole) / 2 - 20)) whole >damaged`).want(0, anything)
	for _, cmd := range []string{"slurm.pl", "run.pl", "$cmd --exit-status kaldi"} {
		decode := `. ./path.sh; ` + cmd + ` log/x.log lattice-best-path ark:$lattices ark,t:- \| ` + int2sym + ` -f 2- words.txt \>hyp && grep -c 'yes no' hyp`
		r.shell("lattices=whole; " + decode).want(0).wantOutput("8\n")
		r.shell("lattices=damaged; "+decode).want(1, "stage `lattice-best-path ark:damaged")
	}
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
	runPl, _ := kaldiScript(r.T, "utils/parallel/run.pl"), kaldiPrograms(r.T)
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
	onOwnCluster(t).holding().wantModelOfRunPl("--passes 8", "kaldiq", "kaldiq --hold 60s")
}
