package slurm

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
)

// Site is what a cluster shows of itself. With PrivateData, it may have no partitions, or no nodes in them.
type Site struct {
	Config
	Partitions []Partition
	Accounts
}

// Site asks about a cluster, the first time that it succeeds.
func (c *Client) Site(ctx context.Context, cluster string) (site Site, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if known, found := c.sites[cluster]; found {
		return known, nil
	}
	// The exit status is that of pinging each controller, so a dead backup makes it 1.
	output, err := c.query(ctx, cluster, "scontrol", "show", "config")
	var ok bool
	if site.Config, ok = parseConfig(output); !ok {
		return Site{}, cmp.Or(err, errors.New("scontrol show config does not give MaxArraySize"))
	}
	if site.Partitions, err = c.partitions(ctx, cluster); Unreachable(err) {
		return Site{}, err
	}
	if site.accounting {
		site.Accounts = c.accounts(ctx, cluster)
	}
	c.sites[cluster] = site
	return site, nil
}

// Named returns those partitions of a comma-separated list that can be seen. An empty list names the default.
func (s Site) Named(list string) []Partition {
	return slices.DeleteFunc(slices.Clone(s.Partitions), func(p Partition) bool {
		return !slices.Contains(strings.Split(list, ","), p.Name) && (list != "" || !p.Default)
	})
}

// MostTime is the longest limit that any of a job's partitions allows it, or 0 if there is none that we can see.
func (s Site) MostTime(partitions, qos, account string) (most time.Duration) {
	listed := s.Named(partitions)
	if len(listed) <= strings.Count(partitions, ",") { // one that is hidden may have no limit
		listed = append(listed, Partition{})
	}
	for _, p := range listed {
		// A partition's QOS overrides the job's, and that the account's.
		limit := queue.Least(p.MaxTime, cmp.Or(s.qos[p.QOS].maxWall, s.qos[qos].maxWall, s.account(account).maxWall))
		if limit == 0 {
			return 0
		}
		most = max(most, limit)
	}
	return most
}

// ShorterThan is the longest of the site's limits below a time that it would not grant in these partitions, or 0.
// Which QOS a job gets does not show beforehand, so it may be another's.
func (s Site) ShorterThan(refused time.Duration, partitions string) (longest time.Duration) {
	consider := func(limit time.Duration) {
		if limit < refused {
			longest = max(longest, limit)
		}
	}
	for _, p := range s.Named(partitions) {
		consider(p.MaxTime)
	}
	for _, limits := range s.qos {
		consider(limits.maxWall)
	}
	for _, limits := range s.associations {
		consider(limits.maxWall)
	}
	return longest
}

// Config is the part of a cluster's configuration that concerns us.
type Config struct {
	Version string
	// MaxArraySize is one more than the highest index; 0 means that arrays are off.
	MaxArraySize int
	// MaxArrayTasks is the most elements in one array.
	MaxArrayTasks int
	// WholeCores says that a job gets every thread of its cores, and WholeNodes every core of its nodes.
	WholeCores bool
	WholeNodes bool
	Memory     DefaultMemory
	PerGPU     PerGPU
	// RewritesJobs says that a plugin may change what a job asks for.
	RewritesJobs bool
	// Requeues says that a batch job runs again by itself after a node failure, and RequeueDelay how much later.
	Requeues     bool
	RequeueDelay time.Duration
	PreemptMode  string
	// Propagated and NotPropagated name the resource limits that a job inherits, as slurm.conf does.
	Propagated, NotPropagated string

	accounting, hidesNodes, rationsMemory bool
}

// Propagates reports whether a job inherits one of its submitter's limits, such as NOFILE.
func (c Config) Propagates(limit string) bool {
	has := func(list string) bool { return list == "ALL" || slices.Contains(strings.Split(list, ","), limit) }
	if c.NotPropagated != "" {
		return !has(c.NotPropagated)
	}
	return has(c.Propagated)
}

// DefaultMemory is what a job gets if it does not ask. With neither set, it has no limit of its own.
type DefaultMemory struct{ PerCPU, PerNode queue.Size }

func readDefaultMemory(fields map[string]string) (m DefaultMemory) {
	m.PerCPU, _ = queue.ParseSize(fields["DefMemPerCPU"])
	m.PerNode, _ = queue.ParseSize(fields["DefMemPerNode"])
	return m
}

func parseConfig(output string) (config Config, ok bool) {
	fields := map[string]string{}
	for line := range strings.Lines(output) {
		name, value, _ := strings.Cut(line, "=")
		fields[strings.TrimSpace(name)] = strings.TrimPrefix(strings.TrimSpace(value), "(null)")
	}
	size, err := strconv.Atoi(fields["MaxArraySize"])
	config = Config{
		Version: fields["SLURM_VERSION"], MaxArraySize: size, MaxArrayTasks: size, Memory: readDefaultMemory(fields),
		PerGPU: readPerGPU(fields["JobDefaults"]), WholeNodes: fields["SelectType"] == "select/linear",
		RewritesJobs: fields["JobSubmitPlugins"]+fields["CliFilterPlugins"] != "",
	}
	for item := range strings.SplitSeq(strings.ToUpper(fields["SelectTypeParameters"]), ",") {
		unit := strings.TrimSuffix(item, "_MEMORY") // CR_CORE_DEFAULT_DIST_BLOCK is about something else
		config.WholeCores = config.WholeCores || unit == "CR_CORE" || unit == "CR_SOCKET"
	}
	config.Requeues, config.PreemptMode = fields["JobRequeue"] == "1", fields["PreemptMode"]
	config.Propagated, config.NotPropagated = fields["PropagateResourceLimits"], fields["PropagateResourceLimitsExcept"]
	config.accounting = strings.Contains(fields["AccountingStorageEnforce"], "limits")
	config.hidesNodes = strings.Contains(fields["PrivateData"], "nodes")
	config.rationsMemory = strings.Contains(strings.ToUpper(fields["SelectTypeParameters"]), "MEMORY")
	config.RequeueDelay = 2 * time.Minute
	for item := range strings.SplitSeq(fields["AuthInfo"]+","+fields["SchedulerParameters"], ",") {
		name, value, _ := strings.Cut(item, "=")
		if seconds, err := strconv.Atoi(value); err == nil && (name == "cred_expire" || name == "requeue_delay") {
			config.RequeueDelay = time.Duration(seconds) * time.Second
		}
	}
	for item := range strings.SplitSeq(strings.ToLower(fields["SchedulerParameters"]), ",") {
		if n, err := strconv.Atoi(strings.TrimPrefix(item, "max_array_tasks=")); err == nil {
			config.MaxArrayTasks = min(n, size)
		}
	}
	return config, err == nil
}

// Partition is a partition, and the largest of its nodes. Zero means no limit.
type Partition struct {
	Name                 string
	Default, Up          bool
	DefaultTime, MaxTime time.Duration
	Memory               DefaultMemory
	PerGPU               PerGPU
	WholeNodes           bool
	QOS, PreemptMode     string
	// Nodes is how many it has, and the other two how many a job may have.
	Nodes, MinNodes, MaxNodes int
	// These are the most that any one node has.
	NodeCPUs, NodeGPUs, CPUsPerCore int
	NodeMemory                      queue.Size
	// MixedCores says that some of its nodes have fewer CPUs to a core.
	MixedCores bool
}

func (c *Client) partitions(ctx context.Context, cluster string) ([]Partition, error) {
	settings, err := c.query(ctx, cluster, "scontrol", "-o", "show", "partition")
	if err != nil {
		return nil, err
	}
	nodes, err := c.query(ctx, cluster, "sinfo", "-h", "-a", "-e", "-o", nodeFormat)
	return parsePartitions(settings, nodes), err
}

const nodeFormat = "%R|%c|%m|%z|%G"

// cpusPerCore is that of a job's own nodes.
func (c *Client) cpusPerCore(ctx context.Context, site Site, job Record) int {
	if slices.ContainsFunc(site.Named(job.Partition), func(p Partition) bool { return p.MixedCores }) {
		nodes, _ := c.query(ctx, "", "sinfo", "-h", "-a", "-e", "-n", job.Node, "-o", nodeFormat) // without it, they count as 1
		site.Partitions = parsePartitions("PartitionName="+job.Partition, nodes)
	}
	return site.CPUsPerCore(job.Partition)
}

func parsePartitions(settings, nodes string) []Partition {
	var partitions []Partition
	for line := range strings.Lines(settings) {
		fields := keyValues(line)
		p := Partition{Name: fields["PartitionName"], Default: fields["Default"] == "YES", Up: fields["State"] == "UP", Memory: readDefaultMemory(fields)}
		p.DefaultTime, _ = ParseTime(fields["DefaultTime"])
		p.MaxTime, _ = ParseTime(fields["MaxTime"])
		p.Nodes = number(fields["TotalNodes"])
		p.MinNodes = number(fields["MinNodes"])
		p.MaxNodes = number(fields["MaxNodes"])
		p.QOS, p.PreemptMode = strings.TrimPrefix(fields["QoS"], "N/A"), fields["PreemptMode"]
		p.PerGPU, p.WholeNodes = readPerGPU(fields["JobDefaults"]), fields["OverSubscribe"] == "EXCLUSIVE" || fields["Exclusive"] == "NODE"
		if p.Name != "" {
			partitions = append(partitions, p)
		}
	}
	for line := range strings.Lines(nodes) {
		fields := strings.Split(strings.TrimSpace(line), "|")
		i := slices.IndexFunc(partitions, func(p Partition) bool { return p.Name == fields[0] })
		if i < 0 || len(fields) < 5 {
			continue
		}
		cpus := number(fields[1])
		memory, _ := queue.ParseSize(strings.TrimSuffix(fields[2], "+"))
		sockets, rest, _ := strings.Cut(fields[3], ":")
		cores, _, _ := strings.Cut(rest, ":")
		perCore := cpus / cmp.Or(number(sockets)*number(cores), cpus, 1)
		p := &partitions[i]
		p.NodeCPUs, p.NodeMemory = max(p.NodeCPUs, cpus), max(p.NodeMemory, memory)
		p.MixedCores = p.MixedCores || p.CPUsPerCore > 0 && p.CPUsPerCore != perCore
		p.CPUsPerCore, p.NodeGPUs = max(p.CPUsPerCore, perCore), max(p.NodeGPUs, CountGPUs(fields[4]))
	}
	return partitions
}

// RequeuesPreempted reports whether Slurm would run a batch job again that was preempted where this one ran.
func (s Site) RequeuesPreempted(r Record) bool {
	mode := s.PreemptMode
	for _, p := range s.Named(r.Partition) {
		mode = cmp.Or(p.PreemptMode, mode)
	}
	if own := s.qos[r.QOS].preemptMode; own != "" && own != "OFF" {
		mode = own
	}
	return s.Requeues && strings.Contains(mode, "REQUEUE")
}
