package slurm

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/queue"
)

// Accounts is the limits that accounting sets for the user.
type Accounts struct {
	DefaultAccount    string
	associations, qos map[string]limits // by account, and by name
}

type limits struct {
	maxWall time.Duration
	// noJobs says that it takes no jobs at all, which is how sites demand --account or --qos.
	noJobs      bool
	preemptMode string
}

func (a Accounts) account(name string) limits { return a.associations[cmp.Or(name, a.DefaultAccount)] }

// accounts gives nothing where the site hides them, or has none.
func (c *Client) accounts(ctx context.Context, cluster string) Accounts {
	name := Getenv(c.Env, "USER")
	if me, err := user.LookupId(strconv.Itoa(os.Getuid())); err == nil { // a static binary does not know LDAP's users
		name = me.Username
	}
	if name == "" {
		return Accounts{} // without a name, the answer would have every user
	}
	output, _ := c.query(ctx, cluster, "scontrol", "-o", "show", "assoc_mgr", "flags=users,assoc,qos", "users="+name)
	return parseAccounts(output, os.Getuid())
}

func parseAccounts(output string, uid int) Accounts {
	a := Accounts{associations: map[string]limits{}, qos: map[string]limits{}}
	for line := range strings.Lines(output) {
		fields := keyValues(line)
		found := limits{preemptMode: fields["PreemptMode"]}
		found.maxWall, _ = ParseTime(fields["MaxWallPJ"])
		found.noJobs = strings.Contains(line, "SubmitJobs=0(") || strings.Contains(line, "SubmitJobsPU=0(") || strings.Contains(line, "SubmitJobsPA=0(")
		ours := strings.HasSuffix(fields["UserName"], fmt.Sprintf("(%d)", uid))
		switch {
		case strings.HasPrefix(line, "QOS="):
			name, _, _ := strings.Cut(fields["QOS"], "(")
			a.qos[name] = found
		case ours && strings.HasPrefix(line, "UserName="):
			a.DefaultAccount = fields["DefAccount"]
		case ours && fields["Partition"] == "":
			a.associations[fields["Account"]] = found
		}
	}
	return a
}

// checkQuotaIsNotZero makes a refusal permanent if no wait could bring room.
func (c *Client) checkQuotaIsNotZero(ctx context.Context, refusal *Error, plan Plan, order Order) {
	cluster := cmp.Or(plan.Clusters()...)
	site, _ := c.Site(ctx, cluster)
	account, qos := cmp.Or(plan.Flags.Value("account"), site.DefaultAccount), plan.Flags.Value("qos")
	// Which QOS is the default does not show. But a quota for each user that has no room for a first job is zero.
	if closed := site.closedQOS(); qos == "" && len(closed) > 0 && order.Count <= 1 && strings.Contains(refusal.Text, "PerUser") {
		if jobs, err := c.squeue(ctx, cluster, "-o", "%i"); err == nil && jobs == "" {
			qos = closed[0]
		}
	}
	switch {
	case refusal.Topic == AboutAccount && site.account(account).noJobs:
		refusal.Kind, refusal.Hint = Permanent, fmt.Sprintf("the account %q may have no jobs; %s", account, accountHint)
	case refusal.Topic == AboutQOS && site.qos[qos].noJobs:
		refusal.Kind = Permanent
		refusal.Hint = fmt.Sprintf("the QOS %q of the account %q may have no jobs; name another, with --sbatch --qos=NAME or --sbatch --account=NAME", qos, account)
	}
}

func (a Accounts) closedQOS() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a.qos)), func(name string) bool { return !a.qos[name].noJobs })
}

// StepUsage asks accounting what the steps of a job used: the most memory on one node, and their CPU time.
// It gives nothing where there is no accounting, or no budget to spare.
func (c *Client) StepUsage(ctx context.Context, job string) (peak queue.Size, cpu time.Duration) {
	turn, _ := c.budget().take(true)
	if turn == nil {
		return 0, 0
	}
	output, err := c.ask(ctx, "", "sacct", "-n", "-P", "-j", job, "-o", "JobID,NNodes,TRESUsageInTot")
	turn(err)
	return parseStepUsage(output)
}

func parseStepUsage(output string) (peak queue.Size, cpu time.Duration) {
	for line := range strings.Lines(output) {
		fields := strings.Split(strings.TrimSpace(line), "|")
		_, step, _ := strings.Cut(fields[0], ".")
		if _, notNumber := strconv.Atoi(step); notNumber != nil || len(fields) < 3 {
			continue
		}
		nodes, _ := strconv.Atoi(fields[1])
		used := keyValues(strings.ReplaceAll(fields[2], ",", " "))
		if memory, err := queue.ParseSize(used["mem"]); err == nil && strings.ContainsAny(used["mem"], "KMGT") {
			peak = max(peak, memory/queue.Size(max(nodes, 1)))
		}
		seconds, _ := ParseTime(used["cpu"])
		cpu += seconds
	}
	return peak, cpu
}
