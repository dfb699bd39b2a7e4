package slurm

import (
	"regexp"
	"slices"
	"strings"
)

// siteVariables are the SLURM_ variables that a site or a user sets to say how
// to use the cluster. Any other may describe the job that we run in, and sbatch
// forwards them all, whatever --export says.
var siteVariables = []string{
	"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS", "SLURM_ACCOUNT", "SLURM_MPI_TYPE",
	"SLURM_HOME", "SLURM_ROOT", "SLURM_DIR", "SLURM_PATH", "SLURM_VERSION",
}

// srunVariables steer a command's own srun. Inside a job, they are that job's.
var srunVariables = []string{
	"SLURM_CPU_BIND", "SLURM_MEM_BIND", "SLURM_HINT", "SLURM_DISTRIBUTION", "SLURM_KILL_BAD_EXIT", "SLURM_UNBUFFEREDIO",
}

// outerJobVariables describe an outer job without saying SLURM_.
var outerJobVariables = []string{
	"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK",
	"SLURMD_NODENAME", "SLURMD_DEBUG", "SRUN_DEBUG", "SRUN_CPUS_PER_TASK", "PMI_FD", "PMI_RANK", "PMI_SIZE", "PMI_JOBID",
}

// Getenv looks a variable up in an environment.
func Getenv(env []string, name string) string {
	for _, pair := range slices.Backward(env) {
		if rest, found := strings.CutPrefix(pair, name); found && strings.HasPrefix(rest, "=") {
			return rest[1:]
		}
	}
	return ""
}

// Unset returns a copy of an environment without the variables whose names match.
func Unset(env []string, matches func(name string) bool) []string {
	return slices.DeleteFunc(slices.Clone(env), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return matches(name)
	})
}

// scrub drops what would break a submission or mislead its tasks.
func scrub(env []string) []string {
	inJob := Getenv(env, "SLURM_JOB_ID") != ""
	return Unset(env, func(name string) bool {
		if strings.HasPrefix(name, "SLURM_") {
			return !slices.Contains(siteVariables, name) && !strings.HasPrefix(name, "SLURM_SACK_") && (inJob || !slices.Contains(srunVariables, name))
		}
		return name == "SBATCH_WAIT" || name == "SBATCH_ARRAY_INX" || inJob && slices.Contains(outerJobVariables, name)
	})
}

// QueryEnv also drops the variables that filter what squeue shows or scancel
// cancels, and so could make a live job look gone.
func QueryEnv(env []string) []string {
	env = Unset(scrub(env), func(name string) bool {
		prefix, _, _ := strings.Cut(name, "_")
		return prefix == "SQUEUE" || prefix == "SCANCEL" || prefix == "SCONTROL" || prefix == "SINFO" || prefix == "SACCT"
	})
	return append(env, "SLURM_BITSTR_LEN=0")
}

// srunEnv also drops what would steer a slot's own srun. The slot's tasks get it all the same.
func srunEnv(env []string) []string {
	return Unset(scrub(env), func(name string) bool {
		return strings.HasPrefix(name, "SRUN_") || name == "SLURMD_DEBUG" || slices.Contains(srunVariables, name)
	})
}

// ExportsAll reports whether a batch job would get our whole environment and nothing else.
func (p Plan) ExportsAll() bool {
	export := p.Flags.Value("export")
	return export == "" || strings.EqualFold(export, "ALL")
}

// StepEnv builds the environment that a task would have had under sbatch. With
// a list in --export, that starts from a login shell's, which srun does not
// make; login is that of a holder that was submitted with the same flag.
func (p Plan) StepEnv(ours, login []string) []string {
	ours = scrub(ours)
	if _, asked := p.Flags.Last("ntasks", "ntasks-per-node"); asked { // a step has only one
		ours = append(ours, "SLURM_NTASKS=1")
	}
	if _, asked := p.Flags.Last("ntasks-per-node"); asked {
		ours = append(ours, "SLURM_NTASKS_PER_NODE=1")
	}
	if p.ExportsAll() {
		return append(ours, "ENVIRONMENT=BATCH")
	}
	env, items := scrub(login), strings.Split(p.Flags.Value("export"), ",")
	all := slices.ContainsFunc(items, func(item string) bool { return strings.EqualFold(item, "ALL") })
	env = append(env, Unset(ours, func(name string) bool {
		return !all && !slices.Contains(items, name) && !strings.HasPrefix(name, "SLURM_")
	})...)
	for _, item := range items {
		if strings.Contains(item, "=") {
			env = append(env, item)
		}
	}
	return env
}

// LoginEnv takes from a holder's environment what it has from its own shell,
// or from the call that submitted it and not from the login.
func (p Plan) LoginEnv(holder []string) []string {
	own := []string{"_", "PWD", "OLDPWD", "SHLVL"}
	for item := range strings.SplitSeq(p.Flags.Value("export"), ",") {
		name, _, _ := strings.Cut(item, "=")
		own = append(own, name)
	}
	return Unset(holder, func(name string) bool { return slices.Contains(own, name) })
}

// WithoutSecrets rewrites each NAME=VALUE in an --export as NAME where env has the same, so that a journal need not hold it.
func WithoutSecrets(flags string, env []string) string {
	if !strings.Contains(flags, "--export") {
		return flags
	}
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		if value != "" && strings.Contains(flags, pair) {
			flags = regexp.MustCompile(`([,= '"])`+regexp.QuoteMeta(strings.ToValidUTF8(pair, ""))+`([, '"]|$)`).ReplaceAllString(flags, "${1}"+name+"${2}")
		}
	}
	return flags
}

// WithoutSecrets does the same for a plan.
func (p Plan) WithoutSecrets(env []string) Plan {
	p.Flags = slices.Clone(p.Flags)
	for i, flag := range p.Flags {
		if flag.Name == "export" {
			p.Flags[i] = flag.withValue(strings.TrimPrefix(WithoutSecrets("--export="+flag.Value, env), "--export="))
		}
	}
	return p
}
