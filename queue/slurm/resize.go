package slurm

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"kaldiq/conf"
	"kaldiq/queue"
)

// This file asks for more than the call did, as a retry, a pack or a holder must, in the site's own terms.

// dimension is one amount of a request.
type dimension struct {
	option string
	flags  []string
	amount func(queue.Resources) int64
	// text writes an amount as the flags take it.
	text func(int64) string
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// GPUs go first, because their rule may bring the others along.
var dimensions = []dimension{
	{"gpu", gpuFlags, func(r queue.Resources) int64 { return int64(r.GPUs) }, decimal},
	{"num-threads", cpuFlags, func(r queue.Resources) int64 { return int64(r.Threads) }, decimal},
	{"mem", memoryFlags, func(r queue.Resources) int64 { return int64(r.Memory) }, func(n int64) string { return queue.Size(n).Flag() }},
	{"time", []string{"time"}, func(r queue.Resources) int64 { return int64(r.Time) }, func(n int64) string { return queue.SlurmTime(time.Duration(n)) }},
}

// flagsFor never adds a kind of flag that neither the rules nor the user have sent.
func (p Plan) flagsFor(request queue.Resources) (Flags, error) {
	flags := slices.Clone(p.Flags)
	for _, d := range dimensions {
		want := d.amount(request)
		deciding, present := flags.Last(d.flags...)
		switch {
		case want == 0 || want == d.amount(flags.Request()):
		case d.option == "num-threads" && !present && want == int64(p.Threads):
		case present && deciding.Option != d.option:
			if strings.HasSuffix(deciding.Name, "-per-gpu") {
				gpus := int64(max(request.GPUs, 1))
				want = (want + gpus - 1) / gpus
			}
			flags = append(flags.Without(deciding.Name), deciding.withValue(d.valueLike(deciding.Value, want)))
		default:
			fresh, err := p.solve(d, want, request.MemRule)
			if err != nil {
				return flags, err
			}
			flags = flags.replaceOption(d.option, fresh).withoutConflicts()
		}
	}
	return flags, nil
}

// valueLike keeps the kind of GPU that a value names.
func (d dimension) valueLike(value string, amount int64) string {
	if d.option != "gpu" {
		return d.text(amount)
	}
	parts := strings.Split(value, ":")
	if _, err := strconv.Atoi(parts[len(parts)-1]); err == nil || value == "" {
		parts = parts[:len(parts)-1]
	}
	return strings.Join(append(parts, d.text(amount)), ":")
}

// solve applies an option's rule to the value that makes it ask for an amount.
func (p Plan) solve(d dimension, want int64, mem queue.MemRule) (Flags, error) {
	value := d.valueLike(p.GPU, want)
	if d.option == "mem" {
		value = mem.Value(queue.Size(want))
	}
	flags, err := p.apply(d.option, value)
	_, sends := flags.Last(d.flags...)
	if got := d.amount(flags.Request()); err == nil && (!sends || want <= got && got < 2*want) {
		return flags, nil
	}
	// The rule does arithmetic. Two values show what it is, if that is linear.
	one, errOne := p.apply(d.option, "1")
	two, errTwo := p.apply(d.option, "2")
	first := d.amount(one.Request())
	if step := d.amount(two.Request()) - first; cmp.Or(errOne, errTwo) == nil && step > 0 {
		return p.apply(d.option, decimal(1+max(want-first+step-1, 0)/step))
	}
	return flags, err
}

func (p Plan) apply(option, value string) (Flags, error) {
	choice, err := (&conf.Rules{Options: p.Rules}).Choose(option, value)
	if err != nil {
		return nil, err
	}
	return FlagsOf(choice)
}

// FlagsOf applies a rule.
func FlagsOf(choice conf.Choice) (Flags, error) {
	words, err := choice.Words()
	flags := ParseFlags(words, choice.Rule.String())
	for i := range flags {
		flags[i].Option = choice.Name
	}
	return flags, err
}

// replaceOption puts a rule's new flags where its old ones were, or else after the other rules'.
func (f Flags) replaceOption(option string, fresh Flags) Flags {
	at := slices.IndexFunc(f, func(flag Flag) bool { return flag.Option == option || flag.Extra })
	if at < 0 {
		at = len(f)
	}
	return slices.Insert(slices.DeleteFunc(f, func(flag Flag) bool { return flag.Option == option }), at, fresh...)
}

// MemRule finds what the rules make of --mem. typed is the call's own value, if it has one.
func (p Plan) MemRule(typed string) queue.MemRule {
	deciding, present := p.Flags.Last(memoryFlags...)
	choice, err := (&conf.Rules{Options: p.Rules}).Choose("mem", cmp.Or(typed, "1"))
	asTyped, _ := queue.ParseSize(typed)
	switch gives := p.Flags.Request().Memory; {
	case err != nil, present && (deciding.Option != "mem" || gives == asTyped):
		return queue.MemRule{}
	case present:
		return queue.MemRule{Typed: typed, Gives: gives}
	case choice.Rule.Value != "*": // such as mem=0, which says nothing of other values
		p.Rules = slices.DeleteFunc(slices.Clone(p.Rules), func(other conf.Rule) bool { return other == choice.Rule })
		return p.MemRule("")
	}
	choice.Text = "1"
	flags, _ := FlagsOf(choice)
	switch gives := flags.Request().Memory; gives {
	case 0:
		return queue.MemRule{Ignored: true}
	case queue.MiB:
		return queue.MemRule{}
	default:
		return queue.MemRule{Typed: "1", Gives: gives}
	}
}
