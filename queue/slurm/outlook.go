package slurm

import (
	"context"
	"slices"
	"strings"
	"time"

	"kaldiq/queue"
	"kaldiq/queue/text"
)

// Outlook says whether waiting will help a job.
type Outlook int

// In rising order of concern.
const (
	NotWaiting Outlook = iota
	Ordinary           // its turn will come
	MayClear           // a limit or an outage that we cannot judge
	HeldByPerson
	Never // by its reason, only changing the job or the cluster would start it; see Hopeless
)

var (
	waitingStates   = []string{"PENDING", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"}
	ordinaryReasons = []string{
		"", "None", "Priority", "Resources", "Dependency", "BeginTime", "JobArrayTaskLimit", "Licenses", "Prolog",
		"Cleaning", "FedJobLock", "QOSMaxJobsPerUserLimit", "AssocMaxJobsLimit",
		// Slurm says this of every job whose nodes another partition's job is waiting for.
		"Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority partitions",
	}
	neverReasons = []string{
		"DependencyNeverSatisfied", "PartitionTimeLimit", "PartitionNodeLimit", "PartitionConfig", "MaxMemPerLimit",
		"InvalidAccount", "InvalidQOS", "AccountNotAllowed", "QOSNotAllowed", "BadConstraints", "JobHoldMaxRequeue",
	}
)

// Outlook judges a record's reason for waiting.
func (r Record) Outlook() Outlook {
	reason := r.Reason
	isLimit := strings.HasPrefix(reason, "QOSMax") || strings.HasPrefix(reason, "AssocMax")
	switch {
	case !slices.Contains(waitingStates, r.State):
		return NotWaiting
	case text.ContainsAny(strings.ToLower(reason), "jobhelduser", "jobheldadmin", "requeued in held state", "special exit state"):
		return HeldByPerson
	case slices.Contains(neverReasons, reason), strings.HasPrefix(reason, "QOSMin"),
		isLimit && text.ContainsAny(reason, "PerJob", "PerNode"),
		text.ContainsAny(reason, "not permitted to use this partition", "not in group permitted", "requeued held"):
		return Never
	case slices.Contains(ordinaryReasons, reason) && r.Held:
		return HeldByPerson // the reason is stale, so we cannot tell who holds it, and must not give up
	case slices.Contains(ordinaryReasons, reason):
		return Ordinary
	case r.Held:
		return Never // held by Slurm itself, in words that we do not know
	}
	return MayClear
}

// Topic is the part of the request that keeps a job waiting.
func (r Record) Topic() Topic { return topicOf(r.Reason) }

// Hopeless checks a job whose Outlook is Never. Slurm gives one reason, though
// the job may list several partitions, and some reasons also stand for what passes.
func (c *Client) Hopeless(ctx context.Context, job JobID, who Identity, plan Plan) (bool, error) {
	records, err := c.Show(ctx, job, who)
	i := slices.IndexFunc(records, func(r Record) bool { return r.Outlook() == Never })
	if i < 0 {
		return false, err
	}
	r := records[i]
	several := strings.Contains(r.Partition, ",")
	switch topic := r.Topic(); {
	case r.Held || r.Reason == "DependencyNeverSatisfied":
		return true, nil
	case topic == AboutAccount || topic == AboutQOS:
		// These also show while the controller has yet to look the account up, or is reloading it.
		refusal := c.Test(ctx, plan)
		return KindOf(refusal) == Permanent && topicOf(refusal.Error()) == topic, nil
	case !several && r.Reason != "PartitionNodeLimit":
		return true, nil
	}
	site, err := c.Site(ctx, job.Cluster)
	return site.rulesOut(r), err
}

// rulesOut reports whether every partition of a job is known to be unable to run it.
func (s Site) rulesOut(r Record) bool {
	listed := s.Named(r.Partition)
	if len(listed) <= strings.Count(r.Partition, ",") {
		return false
	}
	return !slices.ContainsFunc(listed, func(p Partition) bool {
		most := s.MostTime(p.Name, r.QOS, r.Account)
		tooLong := most > 0 && r.Granted.Time > most
		// PartitionNodeLimit also shows while nodes are down.
		wrongWidth := r.Nodes > queue.Least(p.MaxNodes, p.Nodes) || r.Nodes < p.MinNodes
		// A limit of the job's own QOS or account holds in each partition that has no QOS to override it.
		ownLimit := (strings.HasPrefix(r.Reason, "QOSM") || strings.HasPrefix(r.Reason, "AssocMax")) &&
			!slices.ContainsFunc(listed, func(p Partition) bool { return p.QOS != "" })
		return !tooLong && !wrongWidth && !ownLimit
	})
}

// MostTime is the longest limit that a job could have had, or 0 if there is none that we can see.
func (c *Client) MostTime(ctx context.Context, job JobID, who Identity) time.Duration {
	records, _ := c.Show(ctx, job, who)
	site, err := c.Site(ctx, job.Cluster)
	if err != nil || len(records) == 0 {
		return 0
	}
	return site.MostTime(records[0].Partition, records[0].QOS, records[0].Account)
}
