package slurm

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"kaldiq/queue"
)

// This file reads what a job that runs has been granted.

// Node is an allocation's share of one node.
type Node struct {
	Name string
	Amount
}

// Allocation is a running job, and its share of each node.
type Allocation struct {
	Record
	// Shares count CPUs as a step's --cpus-per-task does.
	Shares []Node
	// Defaults are for its steps.
	Defaults Defaults
	// OneThread says that each of those CPUs is a core, though Slurm bills its threads.
	OneThread bool
	// OtherGres is all of its GRES, if that has more than GPUs.
	OtherGres   string
	InContainer bool

	// text is its record, with one space around each word.
	text string
}

// value returns the first value of a key, even if that comes after the record's free text.
func (a Allocation) value(key string) string {
	_, rest, _ := strings.Cut(a.text, " "+key+"=")
	value, _, _ := strings.Cut(rest, " ")
	return strings.TrimPrefix(value, "(null)")
}

// gresPrefix is what some releases put before each item of a list.
var gresPrefix = regexp.MustCompile(`\bgres[:/]`)

// readTerms fills in what the job's steps depend on, beside their shares.
func (a *Allocation) readTerms(site Site, cpusPerCore int) {
	a.InContainer = a.value("Container") != ""
	a.OneThread = strings.HasSuffix(a.value("ReqB:S:C:T"), ":1")
	if gres := gresPrefix.ReplaceAllString(cmp.Or(a.value("JOB_GRES"), a.value("TresPerNode")), ""); hasOtherGres(gres) {
		a.OtherGres = gres
	}
	a.Defaults = Defaults{Grain: 1, NoGPUs: site.lacksGPUs()}
	if site.WholeCores && !a.OneThread {
		a.Defaults.Grain = cpusPerCore
	}
	a.Defaults.PerGPU = PerGPU{CPUs: CountGPUs(a.value("CpusPerTres")), Memory: queue.Size(CountGPUs(a.value("MemPerTres"))) * queue.MiB}
	listed := 0
	for _, share := range a.Shares {
		listed += share.CPUs
		if share.GPUs > 0 { // it shows the default even where --mem has overridden that
			a.Defaults.PerGPU.Memory = min(a.Defaults.PerGPU.Memory, share.Memory/queue.MiB/queue.Size(share.GPUs)*queue.MiB)
		}
	}
	// CPU_IDs lists threads, also where a node's CPUs are its cores.
	usable := number(a.value("NumCPUs"))
	if a.OneThread {
		usable = max(usable/cpusPerCore, number(a.value("NumTasks"))*number(a.value("CPUs/Task")))
	}
	if 0 < usable && usable < listed {
		for i := range a.Shares {
			a.Shares[i].CPUs = max(a.Shares[i].CPUs*usable/listed, 1)
		}
	}
}

// number is 0 for any other text. sinfo puts a + after the least of several.
func number(text string) int {
	n, _ := strconv.Atoi(strings.TrimSuffix(text, "+"))
	return n
}

// Satisfies reports whether a job with the plan's flags could have been placed and billed as this one was.
func (c *Client) Satisfies(ctx context.Context, a Allocation, plan Plan) bool {
	if kind := gresKind(plan.Flags.Gres()); strings.Contains(kind, ":") && !strings.Contains(a.text, kind+":") {
		return false
	}
	if plan.hint(c.Env) == "nomultithread" && a.Defaults.Grain > 1 {
		return false
	}
	for name, key := range placingFlags {
		if flag, found := plan.Flags.Last(name); found && !c.satisfiesFlag(ctx, a, flag, key) {
			return false
		}
	}
	return true
}

func (c *Client) satisfiesFlag(ctx context.Context, a Allocation, flag Flag, key string) bool {
	switch flag.Name {
	case "nodelist", "exclude":
		names, err := c.hostnames(ctx, flag.Value)
		return err == nil && !slices.ContainsFunc(a.Shares, func(node Node) bool {
			return slices.Contains(names, node.Name) == (flag.Name == "exclude")
		})
	case "partition", "qos", "reservation":
		return slices.Contains(strings.Split(flag.Value, ","), a.value(key))
	}
	return strings.Contains(strings.ToLower(a.text), strings.ToLower(" "+key+"="+flag.Value+" "))
}

// hostnames expands a list such as n[1-3]. That does not reach the controller.
func (c *Client) hostnames(ctx context.Context, list string) ([]string, error) {
	if !strings.ContainsAny(list, "[,/") {
		return []string{list}, nil
	}
	names, err := c.ask(ctx, "", "scontrol", "show", "hostnames", list)
	return strings.Fields(names), err
}

// Allocation asks about a job that is no array, or one element by its own id. One that has gone has no State.
func (c *Client) Allocation(ctx context.Context, job string) (a Allocation, err error) {
	site, err := c.Site(ctx, "")
	if err != nil {
		return a, err
	}
	args := []string{"-d", "show", "job", job}
	if site.hidesNodes { // -d would fail, and on 22.05 crash
		args = args[1:]
	}
	output, err := c.query(ctx, "", "scontrol", args...)
	if err != nil {
		return a, unlessNoSuchJob(err)
	}
	record := ownRecord(output, job)
	if record == "" {
		return a, nil
	}
	a.read(keyValues(record))
	a.text = " " + strings.Join(strings.Fields(record), " ") + " "
	groups := parseShares(record)
	if site.hidesNodes && a.Node != "" {
		groups = []Node{{a.Node, evenShare(record, site.rationsMemory)}}
	}
	for _, group := range groups {
		names, err := c.hostnames(ctx, group.Name)
		if err != nil {
			return a, err
		}
		for _, name := range names {
			a.Shares = append(a.Shares, Node{name, group.Amount})
		}
	}
	if len(a.Shares) > 0 {
		a.readTerms(site, c.cpusPerCore(ctx, site, a.Record))
	}
	return a, nil
}

// evenShare is what a job has on each node, if it has the same on all.
func evenShare(record string, rationsMemory bool) Amount {
	var r Record
	fields := keyValues(record)
	r.read(fields)
	nodes := max(r.Nodes, 1)
	share := Amount{CPUs: r.Granted.CPUs / nodes, Memory: r.Granted.Memory}
	if perNode, _ := queue.ParseSize(fields["MinMemoryNode"]); perNode == 0 {
		share.Memory /= queue.Size(nodes)
	}
	if !rationsMemory {
		share.Memory = 0
	}
	_, last, _ := strings.Cut(record, " TresPer") // these come after the free text
	gres := keyValues("TresPer" + last)
	tasks := number(fields["NumTasks"])
	share.GPUs = max(CountGPUs(gres["TresPerNode"]), CountGPUs(gres["TresPerJob"])/nodes, CountGPUs(strings.ReplaceAll(gres["TresPerTask"], "=", ":"))*max(tasks, 1)/nodes)
	return share
}

// ownRecord returns a job's record from after its name. An array's first id also brings up its other elements.
func ownRecord(output, job string) string {
	_, rest, _ := strings.Cut("\n"+output, "\nJobId="+job+" ")
	record, _, _ := strings.Cut(rest, "\nJobId=")
	return afterName(record)
}

// parseShares returns groups of nodes with equal shares.
func parseShares(record string) (groups []Node) {
	for line := range strings.Lines(record) {
		if !strings.HasPrefix(strings.TrimSpace(line), "Nodes=") {
			continue
		}
		fields := keyValues(line)
		cpus, _ := parseIndices(fields["CPU_IDs"])
		memory, _ := queue.ParseSize(fields["Mem"])
		gpus := CountGPUs(fields["GRES"] + fields["GRES_IDX"]) // the latter up to 19.05
		groups = append(groups, Node{fields["Nodes"], Amount{len(cpus), memory, gpus}})
	}
	return groups
}
