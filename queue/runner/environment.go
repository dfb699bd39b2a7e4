package runner

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"kaldiq/queue/process"
	"kaldiq/queue/slurm"
)

// environment is a list of NAME=VALUE. Its methods leave it as it is.
type environment []string

func nameOf(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	return name
}

func (e environment) get(name string) string { return slurm.Getenv(e, name) }

func (e environment) without(names ...string) environment {
	return slices.DeleteFunc(slices.Clone(e), func(pair string) bool { return slices.Contains(names, nameOf(pair)) })
}

// with adds variables. Of several with one name the last counts.
func (e environment) with(pairs ...string) environment {
	var names []string
	var added environment
	for _, pair := range slices.Backward(pairs) {
		if name := nameOf(pair); !slices.Contains(names, name) {
			names, added = append(names, name), append(added, pair)
		}
	}
	return append(e.without(names...), added...)
}

// withDefault adds a variable unless it has a value.
func (e environment) withDefault(name, value string) environment {
	if e.get(name) != "" {
		return e
	}
	return e.with(name + "=" + value)
}

// find looks for a program on PATH, as a shell in dir would. It returns "" if there is none.
func (e environment) find(name, dir string) string {
	if strings.Contains(name, "/") {
		return name
	}
	for _, folder := range filepath.SplitList(e.get("PATH")) {
		if !filepath.IsAbs(folder) {
			folder = dir + "/" + folder
		}
		if info, err := os.Stat(folder + "/" + name); err == nil && !info.IsDir() && info.Mode()&0o111 != 0 {
			return folder + "/" + name
		}
	}
	return ""
}

// ask runs a program for the runner itself, and returns what it prints.
func (r *runner) ask(limit time.Duration, env environment, argv ...string) (output string, answered bool) {
	path := r.env.find(argv[0], r.Job.Dir)
	if path == "" {
		return "", false
	}
	return r.tree.Ask(process.Command{Path: path, Argv: argv, Env: env, Dir: "/"}, limit)
}

// askSlurm runs one of Slurm's commands without the caller's filters and formats.
func (r *runner) askSlurm(argv ...string) string {
	output, _ := r.ask(time.Minute, environment(slurm.QueryEnv(r.env)).without("SLURM_CLUSTERS"), argv...)
	return output
}
