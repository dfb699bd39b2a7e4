package slurm

import (
	"cmp"
	"errors"
	"os"
	"strings"

	"kaldiq/queue/text"
)

// RefusalKind says what follows from a failed sbatch.
type RefusalKind int

// Only the text tells them apart; sbatch's exit status does not.
const (
	// Unrecognised is text that we do not know. The job may be queued.
	Unrecognised RefusalKind = iota
	// Unanswered means that the request went out and no answer came. The job may be queued, now or later.
	Unanswered
	// Unavailable means that the controller cannot take jobs just now.
	Unavailable
	// Full means that fewer jobs might fit, or the same number later.
	Full
	// BadArray means that an index or the count is over the cluster's limit.
	BadArray
	// NoCluster means that Slurm's commands are installed, but not set up.
	NoCluster
	// Permanent means that the same request will always be refused.
	Permanent
)

// Refusal is a submission that gave no job id.
type Refusal struct {
	Kind RefusalKind
	// Text is what sbatch said.
	Text string
	Hint string
}

func (r *Refusal) Error() string { return r.Text + r.Hint }

// IsNoCluster reports whether sbatch failed because Slurm is not set up here.
func IsNoCluster(err error) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && refusal.Kind == NoCluster
}

// MayBeQueued reports whether Slurm could have accepted the job all the same.
func (r *Refusal) MayBeQueued() bool { return r.Kind == Unrecognised || r.Kind == Unanswered }

// sbatch prints these and then retries by itself for two minutes. We would rather submit fewer.
var fullNotices = []string{"temporarily unable to accept job", "job queue full, sleeping"}

// refusalTexts covers 19.05 to 26.05. The first kind with a match wins.
var refusalTexts = []struct {
	kind  RefusalKind
	texts []string
}{
	{Unanswered, []string{
		"Socket timed out", "Zero Bytes were transmitted", "(receive failure)", "(send failure)", "(shutdown failure)",
		"Message receive failure", "Unexpected message received", "Insane message length", "Header lengths are longer",
		"Unexpected missing socket", "Connection reset by peer", "Broken pipe", "Connection timed out",
		"Protocol authentication error",
	}},
	{Full, append([]string{
		"SubmitJob", "Resource temporarily unavailable", "MaxJobCount limit reached", "Unable to create job record",
	}, fullNotices...)},
	{Unavailable, []string{
		"(connect failure)", "Requested nodes are busy", "Required ports are in use", "standby mode", "Rate limit exceeded",
		"System submissions disabled", "Required partition not available", "I/O error writing script",
		"problem talking to the database", "can't be reached now", "No clusters can be reached now",
	}},
	{BadArray, []string{"Invalid job array specification"}},
	{Permanent, []string{
		"Batch job submission failed: Invalid", "Batch job submission failed: Requested", "No partition specified",
		"violates accounting/QOS policy", "Memory required by task", "Time limit specification required",
		"More processors requested", "Node count specification invalid", "not permitted", "Access/permission denied",
		"Job dependency problem", "parameter too long", "Unspecified error", "Invalid --", "Invalid numeric value",
		"unrecognized option", "invalid option", "is ambiguous", "requires an argument", "mutually exclusive",
		"Unable to open file", "Unable to process configuration file", "Batch script", "Can't run on any of the specified clusters",
	}},
}

const noConfiguration = "Could not establish a configuration source"

// Classify reads what a failed sbatch printed.
func Classify(said string) RefusalKind {
	if strings.Contains(said, noConfiguration) {
		// A cluster without config files says the same when its controller is down.
		foundController := os.Getenv("SLURM_CONF_SERVER") != "" || strings.Contains(said, "Unable to contact") ||
			strings.Contains(said, "failed to fetch config") && !strings.Contains(said, "DNS SRV lookup failed")
		if foundController {
			return Unavailable
		}
		return NoCluster
	}
	// A wrapper's banner may say anything. Believing it could lose track of a job that is
	// queued, so sbatch's verdict decides, and else only its own lines can rule a job out for good.
	verdicts, own := linesWith(said, "Batch job submission failed"), linesWith(said, "sbatch: ")
	if strings.Contains(verdicts, "accounting/QOS policy") && strings.Contains(own, "SubmitJob") {
		verdicts += own // the reason has a line of its own
	}
	for _, group := range refusalTexts {
		deciding := cmp.Or(verdicts, said)
		if group.kind == Permanent {
			deciding = cmp.Or(verdicts, own)
		}
		if text.ContainsAny(deciding, group.texts...) {
			return group.kind
		}
	}
	return Unrecognised
}

func linesWith(said, part string) string {
	var lines strings.Builder
	for line := range strings.Lines(said) {
		if strings.Contains(line, part) {
			lines.WriteString(line)
		}
	}
	return lines.String()
}

// hint says what to change.
func hint(said string, flags Flags) string {
	qos, _ := flags.Last("qos")
	gridQueue := len(qos.Words) == 2 && qos.Words[0] == "-q"
	switch {
	case strings.Contains(said, "Invalid partition"), strings.Contains(said, "No partition specified") && !gridQueue:
		return "; sinfo -s lists the partitions, and kaldiq init writes a conf/slurm.conf for this cluster"
	case strings.Contains(said, "Invalid --mem"):
		return "; write a whole number and a unit, like --mem 4G"
	case strings.Contains(said, "Invalid --time"):
		return "; write it like --time 2:30:00"
	case text.ContainsAny(said, "node configuration", "Memory", "More processors", "(gres)"):
		return "; ask for less or use another partition (sinfo -N -o '%N %P %c %m %G' lists what the nodes have)"
	case gridQueue && !strings.Contains(said, "Invalid --"):
		return "; Slurm reads -q " + qos.Value + " as a QOS, not a queue: for a partition, use -p " + qos.Value
	}
	return "; kaldiq explain shows the flags, and the rule behind each"
}

// Tidy joins a command's messages into one line, without their prefixes.
func Tidy(said string) string {
	var lines []string
	for line := range strings.Lines(said) {
		for _, prefix := range []string{"sbatch: ", "srun: ", "scancel: ", "scontrol: ", "squeue: ", "sinfo: ", "error: ", "fatal: ", "slurm_load_jobs error: ", "Batch job submission failed: "} {
			line = strings.TrimPrefix(line, prefix)
		}
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, strings.ToValidUTF8(line[:min(len(line), 400)], ""))
		}
	}
	return strings.Join(lines[max(len(lines)-6, 0):], "; ")
}
