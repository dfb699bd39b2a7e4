package configure

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"kaldiq/conf"
	"kaldiq/queue"
	"kaldiq/queue/folder"
	"kaldiq/queue/hold"
	"kaldiq/queue/slurm"
)

// This file settles where tasks run.

func (s *Setup) chooseBackend(rules *conf.Rules) error {
	options, alias := s.typed, s.alias
	for _, name := range []string{"sbatch", "config"} {
		if _, typed := options.Last(name); typed {
			s.wantsSlurm = "--" + name
		}
	}
	typed, _ := options.Last("backend")
	switch {
	case alias == SlurmPl && conf.Backend(typed) == conf.Local:
		return errors.New("under this name tasks always go to Slurm; for --backend local, call kaldiq or run.pl")
	case alias == SlurmPl && s.Backend != conf.Step:
		s.Backend = conf.Slurm
	case s.Backend == conf.Step && os.Getenv("SLURM_JOB_ID") == "":
		return errors.New("--backend step needs an allocation, and SLURM_JOB_ID is not set; run inside salloc or sbatch, or use --hold 60s")
	case s.Backend == conf.Auto && !hasSubmitter(rules):
		return s.fallBack("sbatch is not on PATH")
	}
	return nil
}

// hasSubmitter reports whether sbatch or the site's wrapper is installed.
func hasSubmitter(rules *conf.Rules) bool {
	if queue.IsProgram("sbatch") {
		return true
	}
	submitter, err := rules.Submitter()
	program, _ := slurm.SplitProgram(submitter.Words)
	return err != nil || len(program) == 0 || queue.IsProgram(program[len(program)-1])
}

// fallBack turns --backend auto into local, because there is no cluster.
func (s *Setup) fallBack(why string) error {
	if s.SubmitOnly {
		return fmt.Errorf("%s, and --wait false needs batch jobs; run this on the cluster, or wait", why)
	} else if s.wantsSlurm != "" {
		return fmt.Errorf("%s, but %s asks for Slurm; run this on the cluster, or add --backend local", why, s.wantsSlurm)
	}
	s.Backend, s.Plan, s.fellBack = conf.Local, slurm.Plan{}, true
	s.Notices = []string{why + ", so tasks run on this machine; --backend local skips this notice"}
	return nil
}

// Prepare settles where the job runs and keeps its journal, and says what there is to say beforehand.
func (s *Setup) Prepare(ctx context.Context, job *queue.Job, say func(string)) error {
	job.QueueDir = folder.QueueDir(job)
	if s.SubmitOnly && job.LogIsDevice() && job.Log != os.DevNull {
		return fmt.Errorf("with --wait false nobody is left to pass the output on to %s; use a file for the log", job.Log)
	}
	if s.CanLeave() && (job.Growing || !queue.IsProgram("scontrol")) { // a stream cannot be read again after a first try
		if err := s.Probe(ctx); err != nil {
			return err
		}
		if s.CanLeave() && !queue.IsProgram("scontrol") {
			return errors.New("sbatch and scontrol must both be on PATH; load your site's Slurm module, or call kaldiq --backend local")
		}
	}
	if s.CanLeave() && job.SignalToSteps && !strings.Contains(job.Command, "srun") {
		s.Notices = append(s.Notices, fmt.Sprintf("warning: --signal=%s reaches nothing unless the command runs srun; use --warn %s@5m, which reaches the command",
			s.Plan.Flags.Value("signal"), job.Signal))
	}
	s.announce(say)
	return nil
}

const noCluster = "sbatch finds no cluster here"

// Probe settles --backend auto without submitting anything. Most calls have no
// need of it, and save the time: their first sbatch gives the same answer.
func (s *Setup) Probe(ctx context.Context) error {
	if s.Backend == conf.Auto && s.Slurm.Unconfigured(ctx) {
		return s.fallBack(noCluster)
	}
	return nil
}

// FallBack reports whether --backend auto goes on locally after this error of a first sbatch.
func (s *Setup) FallBack(refusal error, say func(string)) (bool, error) {
	if s.Backend != conf.Auto || slurm.KindOf(refusal) != slurm.NoCluster {
		return false, refusal
	}
	err := s.fallBack(noCluster)
	s.announce(say)
	return err == nil, err
}

func (s *Setup) announce(say func(string)) {
	for _, notice := range s.Notices {
		say(notice)
	}
	s.Notices = nil
}

// HoldPolicy is what the settings say of held allocations.
func HoldPolicy(s conf.Settings) hold.Policy {
	return hold.Policy{Idle: s.Hold, CPUs: s.HoldCPUs, GPUs: s.HoldGPUs, Open: s.HoldTime}
}
