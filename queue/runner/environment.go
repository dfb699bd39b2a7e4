package runner

import (
	"slices"
	"strings"
	"time"

	"kaldiq/queue/process"
	"kaldiq/queue/slurm"
)

// environment is a list of NAME=VALUE. Its methods leave it as it is.
type environment []string

func (e environment) get(name string) string { return slurm.Getenv(e, name) }

func (e environment) without(names ...string) environment {
	return slurm.Unset(e, func(name string) bool { return slices.Contains(names, name) })
}

// with adds variables. Of several with one name the last counts.
func (e environment) with(pairs ...string) environment {
	for _, pair := range pairs {
		name, _, _ := strings.Cut(pair, "=")
		e = append(e.without(name), pair)
	}
	return e
}

// withDefault adds a variable unless it has a value.
func (e environment) withDefault(name, value string) environment {
	if e.get(name) != "" {
		return e
	}
	return e.with(name + "=" + value)
}

// ask runs a program for the runner itself, and returns what it prints. env(1) finds that on the call's PATH, which is not a slot's own.
func (r *runner) ask(env environment, argv ...string) (output string, answered bool) {
	return r.tree.Ask(process.Command{Argv: append([]string{"/usr/bin/env"}, argv...), Env: env, Dir: "/"}, time.Minute)
}

// askSlurm runs one of Slurm's commands without the caller's filters and formats.
func (r *runner) askSlurm(argv ...string) string {
	output, _ := r.ask(environment(slurm.QueryEnv(r.env)).without("SLURM_CLUSTERS"), argv...)
	return output
}
