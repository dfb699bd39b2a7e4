package runner

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestAPipelineHasTheStatusOfAStageThatCrashed(t *testing.T) {
	t.Parallel()
	const abort = `sh -c 'kill -ABRT $$'`
	for _, test := range []struct {
		rule    pipeRule
		command string
		status  int
		stage   string
		output  string
	}{
		{crashedStage, abort + ` | cat`, 134, abort, ""},
		{crashedStage, `echo é | ` + abort + ` |& cat >/dev/null | false`, 134, abort, ""},
		{crashedStage, "echo \xff >/dev/null; (exit 255) | cat && echo on", 255, "(exit 255)", ""},
		{crashedStage, `no-such-program 2>/dev/null | cat`, 127, "no-such-program 2>/dev/null", ""},
		{crashedStage, `/ | cat`, 126, "/", ""},
		{crashedStage, `true | true && ( x=$(` + abort + ` | cat) )`, 134, abort, ""},
		{crashedStage, "x=`exit 255 | cat`", 255, "exit 255", ""},
		{crashedStage, `exit 255 | cat & wait $!`, 255, "exit 255", ""},
		{crashedStage, `set -eu; exit 255 | cat; echo on`, 255, "exit 255", ""},
		{crashedStage, `f() { exit 255 | cat; }; export -f f; bash -c f`, 255, "exit 255", ""},
		{crashedStage, "exit 255 | cat <<END # why\nbody\nEND", 255, "exit 255", "body\n"},
		{crashedStage, `yes | head -n 1`, 0, "", "y\n"},
		{crashedStage, `grep absent /dev/null | wc -l`, 0, "", "0\n"},
		{crashedStage, abort + ` | cat || true`, 0, "", ""},
		{crashedStage, `if ! exit 255 | cat; then echo failed; fi`, 0, "", "failed\n"},
		{crashedStage, `true | exit 3`, 3, "", ""},
		{crashedStage, `exit 4 | exit 5; echo $? ${PIPESTATUS[@]}; exit 6 | true; exit ${PIPESTATUS[0]}`, 6, "", "5 4 5\n"},
		{crashedStage, `echo 'a | b' "c | d" e\|f`, 0, "", "a | b c | d e|f\n"},
		{crashedStage, `echo | )`, 2, "", ""},
		{lastStage, abort + ` | cat`, 0, "", ""},
		{anyStage, `yes | head -n 1`, 141, "", "y\n"},
		{failedUnlessCut, `yes | head -n 1`, 0, "", "y\n"},
		{failedUnlessCut, `false | cat`, 1, "false", ""},
		{failedUnlessCut, `true | exit 141`, 141, "", ""},
	} {
		dir := t.TempDir()
		line, stages := guardPipelines(test.command, test.rule, dir+"/marks")
		bash := exec.Command(Bash, "--norc", "-c", "ulimit -c 0; "+line)
		output, _ := bash.Output()
		marks, _ := os.ReadFile(dir + "/marks")
		status := bash.ProcessState.ExitCode()
		if stage := failedStage(string(marks), stages, status); status != test.status || stage != test.stage || string(output) != test.output {
			t.Errorf("%s: got status %d from %q, and %q", test.command, status, stage, output)
		}
	}
}

func FuzzGuardPipelines(f *testing.F) {
	for _, command := range []string{"a | b", "! a <<X | b &\nx $(c | d)\nX", "x=`a \\`b|c\\` | d`", ">f | time b |& { c; }"} {
		f.Add(command)
	}
	f.Fuzz(func(t *testing.T, command string) {
		line, _ := guardPipelines(command, crashedStage, "marks")
		if strings.Count(line, "\n") != strings.Count(command, "\n") {
			t.Errorf("%q has other lines than %q", line, command)
		}
	})
}
