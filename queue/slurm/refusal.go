package slurm

import (
	"cmp"
	"errors"
	"os"
	"strings"

	"kaldiq/queue/text"
)

// Kind says what follows from a command that failed.
type Kind int

// Only the text tells them apart; the exit status does not.
const (
	// Unrecognised is text that we do not know. After sbatch, the job may be queued.
	Unrecognised Kind = iota
	// Unanswered means that the request went out and no answer came. The job may be queued, now or later.
	Unanswered
	// Unavailable means that the controller cannot serve us just now.
	Unavailable
	// RateLimited means that it will if we ask less often.
	RateLimited
	// Throttled means that the site takes only so many submissions in an hour, of whatever size.
	Throttled
	// Full means that fewer jobs might fit, or the same number later.
	Full
	// BadArray means that an index or the count is over the cluster's limit.
	BadArray
	// NoCluster means that Slurm's commands are installed, but not set up.
	NoCluster
	NotInstalled
	// Permanent means that the same request will always be refused.
	Permanent
	// NoSuchJob and Hidden are for queries: the job has gone or ended, or the site does not show what we asked for.
	NoSuchJob
	Hidden
)

// Topic is the part of a request that Slurm objects to.
type Topic int

// AboutSize covers CPUs, memory and GPUs.
const (
	AboutOther Topic = iota
	AboutTime
	AboutNoTime
	AboutSize
	AboutPartition
	AboutNoPartition
	AboutAccount
	AboutQOS
)

// Error is a command that failed, or a submission that gave no job id.
type Error struct {
	Kind  Kind
	Topic Topic
	// Text is what the command said, and Hint what to change.
	Text, Hint string
}

func (e *Error) Error() string { return strings.TrimSuffix(e.Text+"; "+e.Hint, "; ") }

// AsError finds Slurm's own error. Any other would come again.
func AsError(err error) *Error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure
	}
	return &Error{Kind: Permanent, Text: err.Error()}
}

// KindOf is Unrecognised for an error that is not Slurm's, or none.
func KindOf(err error) Kind {
	if failure, ok := errors.AsType[*Error](err); ok {
		return failure.Kind
	}
	return Unrecognised
}

// Unreachable reports whether a command failed because the controller is away, and so may work later.
func Unreachable(err error) bool {
	kind := KindOf(err)
	return kind == Unanswered || kind == Unavailable || kind == RateLimited
}

// MayBeQueued reports whether Slurm could have accepted the job all the same.
func (e *Error) MayBeQueued() bool { return e.Kind == Unrecognised || e.Kind == Unanswered }

// sbatch prints these and then retries by itself for two minutes. We would rather submit fewer.
var fullNotices = []string{"temporarily unable to accept job", "job queue full, sleeping"}

// refusalTexts covers 19.05 to 26.05. The first kind with a match wins.
var refusalTexts = []struct {
	kind  Kind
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
	{RateLimited, []string{"Rate limit exceeded"}},
	{Throttled, []string{"jobs per hour limit"}},
	{Unavailable, []string{
		"(connect failure)", "Requested nodes are busy", "Required ports are in use", "standby mode",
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
func Classify(said string) Kind {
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
	if strings.Contains(verdicts, "accounting/QOS policy") && text.ContainsAny(own, "SubmitJob", "jobs per hour limit") {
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

func classifyQuery(said string) Kind {
	switch kind := Classify(said); {
	case kind != Unrecognised && kind != Permanent:
		return kind
	case text.ContainsAny(said, "Invalid job id specified", "already completing or completed", "already finished"):
		return NoSuchJob
	case strings.Contains(said, "Access/permission denied"):
		return Hidden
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

// topics reads both sbatch's refusals and the reasons for which a job waits. The first match wins.
var topics = []struct {
	topic Topic
	texts []string
}{
	{AboutNoTime, []string{"Time limit specification required"}},
	{AboutTime, []string{"time limit is invalid", "TimeLimit", "MaxWall", "MinutesPerJob"}},
	{AboutPartition, []string{"Invalid partition"}},
	{AboutNoPartition, []string{"No partition specified"}},
	{AboutAccount, []string{"AssocMaxSubmitJob", "AssocGrpSubmitJob", "Invalid account", "InvalidAccount"}},
	{AboutQOS, []string{"QOSMaxSubmitJob", "QOSGrpSubmitJob", "MaxSubmitJobsPerAccount", "Invalid qos", "InvalidQOS"}},
	{AboutSize, []string{
		"node configuration", "Memory", "More processors", "(gres)", "CPU count", "MaxCpu", "MaxMem", "MaxGRES", "MaxBilling",
		"PartitionConfig", "PartitionNodeLimit", "partition configuration",
	}},
}

func topicOf(said string) Topic {
	for _, group := range topics {
		if text.ContainsAny(said, group.texts...) {
			return group.topic
		}
	}
	return AboutOther
}

// explain finds what a refusal is about, and what to change.
func (e *Error) explain(said string, flags Flags) {
	e.Topic = topicOf(said)
	if e.Kind != Permanent && e.Kind != Unrecognised {
		return
	}
	qos, _ := flags.Last("qos")
	gridQueue := len(qos.Words) == 2 && qos.Words[0] == "-q"
	switch {
	case strings.Contains(said, "Invalid --mem"):
		e.Hint = "write a whole number and a unit, like --mem 4G"
	case strings.Contains(said, "Invalid --time"):
		e.Hint = "write it like --time 2:30:00"
	case e.Topic == AboutNoTime, e.Topic == AboutTime && flags.Value("time") == "":
		e.Topic, e.Hint = AboutNoTime, `this site wants a time limit: add --time 4:00:00, or "default time=4:00:00" in conf/slurm.conf`
	case e.Topic == AboutTime:
		e.Hint = "ask for less with --time, and add --continue N if the task saves as it goes"
	case e.Topic == AboutSize:
		e.Hint = "ask for less or use another partition (sinfo -N -o '%N %P %c %m %G' lists what the nodes have)"
	case gridQueue && e.Topic != AboutPartition:
		e.Hint = "Slurm reads -q " + qos.Value + " as a QOS, not as a Grid Engine queue: for a partition, use -p " + qos.Value
	case e.Topic == AboutPartition, e.Topic == AboutNoPartition:
		e.Hint = "sinfo -s lists the partitions, and kaldiq init writes a conf/slurm.conf for this cluster"
	case e.Topic == AboutAccount:
		e.Hint = accountHint
	case strings.Contains(said, "parameter too long"):
		e.Hint = "a flag, this folder's path or the job's script is over the site's limit (max_script_size); kaldiq explain shows the flags"
	default:
		e.Hint = "kaldiq explain shows the flags, and the rule behind each"
	}
}

const accountHint = "name an account that you may use, with --sbatch --account=NAME or on the command line of conf/slurm.conf"

// Tidy joins a command's messages into one line, without their prefixes.
func Tidy(said string) string {
	var lines []string
	for line := range strings.Lines(said) {
		for _, prefix := range []string{"sbatch: ", "srun: ", "scancel: ", "scontrol: ", "squeue: ", "sinfo: ", "error: ", "fatal: ", "slurm_load_jobs error: ", "slurm_load_partitions: ", "slurm_load_partitions error: ", "Batch job submission failed: "} {
			line = strings.TrimPrefix(line, prefix)
		}
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, strings.ToValidUTF8(line[:min(len(line), 400)], ""))
		}
	}
	return strings.Join(lines[max(len(lines)-6, 0):], "; ")
}
