package kaldi

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"kaldiq/conf"
	"kaldiq/queue/slurm"
)

// qsubFlag is one of Grid Engine's flags, which recipes that were written for queue.pl pass on.
type qsubFlag struct {
	// inSlurm completes "in Slurm that is".
	inSlurm string
	// bare says that it takes no value.
	bare bool
	// value is set where sbatch has the same letter, and matches the values that only Grid Engine would be given.
	value string
}

const notNeeded = "not needed; leave it out"

var qsubFlags = map[string]qsubFlag{
	"-@":           {inSlurm: "a rule in conf/slurm.conf"},
	"-ac":          {inSlurm: "--sbatch --comment=TEXT"},
	"-ar":          {inSlurm: "--sbatch --reservation=NAME"},
	"-b":           {inSlurm: notNeeded, value: `^(y|yes|n|no)$`},
	"-binding":     {inSlurm: "srun --cpu-bind, in the command"},
	"-ckpt":        {inSlurm: "--continue N, with a command that saves as it goes"},
	"-clear":       {inSlurm: notNeeded, bare: true},
	"-cwd":         {inSlurm: notNeeded, bare: true},
	"-dc":          {inSlurm: notNeeded},
	"-dl":          {inSlurm: "--sbatch --deadline=TIME"},
	"-h":           {inSlurm: "--sbatch --hold", bare: true},
	"-hard":        {inSlurm: notNeeded, bare: true},
	"-hold_jid":    {inSlurm: "--sbatch --dependency=afterany:JOB_ID"},
	"-hold_jid_ad": {inSlurm: "--sbatch --dependency=aftercorr:JOB_ID"},
	"-j":           {inSlurm: notNeeded},
	"-jc":          {inSlurm: "--sbatch --qos=NAME"},
	"-js":          {inSlurm: "--sbatch --nice=N"},
	"-jsv":         {inSlurm: "a wrapper on the command line of conf/slurm.conf"},
	"-m":           {inSlurm: "--sbatch --mail-type=BEGIN,END,FAIL", value: `^[beasn,]+$`},
	"-M":           {inSlurm: "--sbatch --mail-user=ADDRESS", value: `@`},
	"-masterq":     {inSlurm: "-p PARTITION"},
	"-N":           {inSlurm: "--name NAME", value: `^[^0-9]`},
	"-notify":      {inSlurm: "--warn USR1@5m", bare: true},
	"-now":         {inSlurm: "--sbatch --deadline=TIME"},
	"-P":           {inSlurm: "--sbatch --account=NAME"},
	"-pe":          {inSlurm: "--cpus-per-task"},
	"-pty":         {inSlurm: "srun --pty, which is not for batch jobs"},
	"-r":           {inSlurm: "--sbatch --requeue, or --no-requeue"},
	"-R":           {inSlurm: notNeeded},
	"-S":           {inSlurm: notNeeded, value: `/`},
	"-sc":          {inSlurm: "--sbatch --comment=TEXT"},
	"-shell":       {inSlurm: notNeeded},
	"-soft":        {inSlurm: "--sbatch --prefer=FEATURE", bare: true},
	"-sync":        {inSlurm: notNeeded},
	"-tc":          {inSlurm: "--max-jobs-run N"},
	"-terse":       {inSlurm: notNeeded, bare: true},
	"-v":           {inSlurm: "--sbatch --export=ALL,NAME=VALUE", value: `^[^-]`},
	"-V":           {inSlurm: "--export=ALL", bare: true},
	"-verify":      {inSlurm: "kaldiq explain", bare: true},
	"-wd":          {inSlurm: "a cd before the call"},
}

// RefuseGridEngine spots flags and rules that were written for queue.pl, and names what Slurm has for each.
func RefuseGridEngine(rules *conf.Rules, program []string, flags slurm.Flags) error {
	if len(program) > 0 && filepath.Base(program[0]) == "qsub" {
		return fmt.Errorf("%s is for Grid Engine (its command is qsub), and kaldiq submits only to Slurm; kaldiq init writes a conf/slurm.conf to use instead", rules.Path)
	}
	isSbatch := len(program) > 0 && filepath.Base(program[len(program)-1]) == "sbatch"
	for i, flag := range flags {
		name, value := flag.Words[0], ""
		if words := flags[i:min(i+2, len(flags))].Words(); len(words) > 1 {
			value = words[1]
		}
		if name == "-l" && value != "" {
			return fmt.Errorf("%s: -l %s is for Grid Engine; in Slurm that is %s", flag.Source, value, SlurmFor([]string{value}))
		}
		known, found := qsubFlags[name]
		// A site's wrapper may have flags of its own.
		if found && (isSbatch || name == "-pe") && regexp.MustCompile(known.value).MatchString(value) {
			return fmt.Errorf("%s: %s is for Grid Engine; in Slurm that is %s", flag.Source, name, known.inSlurm)
		}
	}
	return nil
}

// SlurmFor translates the values of Grid Engine's -l.
func SlurmFor(resources []string) string {
	optionFor := map[string]string{
		"mem_free": "--mem", "ram_free": "--mem", "h_vmem": "--mem", "gpu": "--gpu", "h_rt": "--time", "hostname": "--nodelist", "arch": "--constraint",
	}
	var options []string
	for item := range strings.SplitSeq(strings.Join(resources, ","), ",") {
		name, value, _ := strings.Cut(item, "=")
		if option, known := optionFor[name]; known && !slices.Contains(options, option+" "+value) {
			options = append(options, option+" "+value)
		}
	}
	if options == nil {
		return "--mem, --gpu or one of sbatch's own flags"
	}
	return strings.Join(options, " ")
}
