package slurmtest

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// Need skips a test unless these programs are installed. With CI=true it
// fails instead: there, a skipped test would pass for a tested feature.
func Need(tb testing.TB, programs ...string) {
	tb.Helper()
	err := Installed(programs...)
	switch {
	case err == nil:
	case os.Getenv("CI") == "true":
		tb.Fatal(err)
	default:
		tb.Skip(err)
	}
}

// Installed returns an error that names the missing programs and how to install them.
func Installed(programs ...string) error {
	var missing, packages []string
	for _, program := range programs {
		if !found(program) && !found("/usr/sbin/"+program) {
			missing = append(missing, program)
			packages = append(packages, debianPackage(program))
		}
	}
	if missing == nil {
		return nil
	}
	slices.Sort(packages)
	return fmt.Errorf("needs %s; on Debian or Ubuntu: sudo apt-get install %s",
		strings.Join(missing, ", "), strings.Join(slices.Compact(packages), " "))
}

func found(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func debianPackage(program string) string {
	switch program {
	case "sbatch", "srun", "salloc", "scancel", "scontrol", "sinfo", "squeue":
		return "slurm-client"
	case "mariadbd":
		return "mariadb-server"
	case "munged":
		return "munge"
	case "pgrep", "ps":
		return "procps"
	case "soxi":
		return "sox"
	case "man":
		return "man-db"
	case "unshare", "flock", "setpriv":
		return "util-linux"
	}
	return program
}
