package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"kaldiq/queue/slurm/slurmtest"
)

// binDir has the program under test and its links. plainDir has the machine's programs, but none of Slurm's.
var binDir, plainDir string

func TestMain(m *testing.M) {
	// Under nohup or in the background, our children would inherit these as ignored. Caught ones are reset.
	for _, inherited := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(inherited) {
			signal.Notify(make(chan os.Signal, 1), inherited)
		}
	}
	dir, err := os.MkdirTemp("", "kaldiq-test-")
	if err == nil {
		err = os.Chmod(dir, 0o755) // some tests call it as another user
	}
	if err == nil {
		binDir, plainDir = dir+"/bin", dir+"/plain"
		err = errors.Join(build(), linkPlainPrograms(), moveCache(dir+"/cache"))
	}
	status := 1
	if err == nil {
		status = m.Run()
	}
	slurmtest.StopShared()
	if err = errors.Join(err, os.RemoveAll(dir)); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func build() error {
	builder := exec.Command("go", "build", "-o", binDir+"/kaldiq", ".")
	if built := os.Getenv("TEST_KALDIQ"); built != "" { // the VM has no Go
		builder = exec.Command("install", "-D", built, binDir+"/kaldiq")
	}
	if out, err := builder.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return exec.Command(binDir+"/kaldiq", "link", binDir).Run()
}

// moveCache keeps the copies that calls make of the program out of the user's cache folder. Go's own stays.
func moveCache(dir string) error {
	cache, _ := os.UserCacheDir()
	return errors.Join(os.Setenv("GOCACHE", cmp.Or(os.Getenv("GOCACHE"), cache+"/go-build")), os.Setenv("XDG_CACHE_HOME", dir))
}

func linkPlainPrograms() error {
	if err := os.Mkdir(plainDir, 0o777); err != nil {
		return err
	}
	hidden := []string{"sbatch", "srun", "salloc", "scontrol", "squeue", "scancel", "sinfo", "nvidia-smi"}
	for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if !slices.Contains(hidden, entry.Name()) {
				_ = os.Symlink(filepath.Join(dir, entry.Name()), filepath.Join(plainDir, entry.Name())) // the first on PATH wins
			}
		}
	}
	return nil
}

// TestScript runs the scripts in testdata/script, on a machine without Slurm.
// Besides testscript's own commands, they have kaldiq ARGS, status N PROGRAM ARGS, and executable FILE.
func TestScript(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", binDir+":"+plainDir)
			env.Setenv("HOME", env.WorkDir+"/home")
			env.Setenv("KALDIQ_RUNTIME_DIR", env.WorkDir+"/.runtime")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"kaldiq": func(ts *testscript.TestScript, wantFailure bool, args []string) {
				if err := ts.Exec("kaldiq", args...); (err != nil) != wantFailure {
					ts.Fatalf("kaldiq %s: unexpected result: %v", strings.Join(args, " "), err)
				}
			},
			"executable": func(ts *testscript.TestScript, _ bool, args []string) {
				content := ts.ReadFile(args[0])
				ts.Check(os.Remove(ts.MkAbs(args[0])))
				ts.Check(slurmtest.WriteProgram(ts.MkAbs(args[0]), content))
			},
			"status": func(ts *testscript.TestScript, _ bool, args []string) {
				if got := strconv.Itoa(statusOf(ts.Exec(args[1], args[2:]...))); got != args[0] {
					ts.Fatalf("exit status %s, want %s", got, args[0])
				}
			},
		},
	})
}

// statusOf is -1 for a program that was killed, or never ran.
func statusOf(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	} else if err != nil {
		return -1
	}
	return 0
}
