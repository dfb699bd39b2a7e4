package local

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"kaldiq/queue/private"
	"kaldiq/queue/slurm"
)

// gpuPool is the devices that a call may use. The user's calls share them by
// locking a file for each, which a call that is killed lets go of.
type gpuPool struct {
	devices []string
	// source is what has listed them.
	source string
	// locks starts the path of each device's file. Where it is empty, only this call takes turns.
	locks string
	taken map[string]bool
}

const (
	visibleDevices = "CUDA_VISIBLE_DEVICES"
	// ownerVariable keeps a call that a task makes from waiting for that task's own devices.
	ownerVariable = "KALDIQ_GPUS_OF"
)

func findGPUs() *gpuPool {
	p := &gpuPool{source: "nvidia-smi", taken: map[string]bool{}}
	if list, set := os.LookupEnv(visibleDevices); set && list != "NoDevFiles" {
		p.source = visibleDevices
		for device := range strings.SplitSeq(list, ",") {
			if device = strings.TrimSpace(device); device == "" || device[0] == '-' {
				break // as CUDA does
			} else if !slices.Contains(p.devices, device) {
				p.devices = append(p.devices, device)
			}
		}
	} else {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute) // it hangs on a broken driver
		defer cancel()
		smi := exec.CommandContext(ctx, "nvidia-smi", "-L")
		smi.WaitDelay = time.Second
		listing, _ := smi.Output()
		for line := range strings.Lines(string(listing)) {
			if strings.HasPrefix(line, "GPU ") {
				p.devices = append(p.devices, strconv.Itoa(len(p.devices)))
			}
		}
	}
	if dir, err := private.Dir(); err == nil {
		// Each of Slurm's jobs numbers its devices from 0.
		p.locks = dir + "/gpu." + private.Key(os.Getenv(ownerVariable), os.Getenv("SLURM_JOB_ID"), os.Getenv("SLURM_STEP_ID")) + "."
	}
	return p
}

func (p *gpuPool) check(wanted int) error {
	if wanted <= len(p.devices) {
		return nil
	}
	return fmt.Errorf("--gpu %d asks for more GPUs than the %d that %s lists; ask for fewer, or use Slurm", wanted, len(p.devices), p.source)
}

// lease is the devices of one slot, which may be none.
type lease struct {
	pool    *gpuPool
	devices []string
	locks   []*os.File
}

// take returns none if there are not enough free.
func (p *gpuPool) take(wanted int) lease {
	l := lease{pool: p}
	for _, device := range p.devices {
		if p.taken[device] {
			continue
		}
		if lock, err := p.open(device); err == nil {
			if private.TryLock(lock) != nil {
				_ = lock.Close()
				continue
			}
			l.locks = append(l.locks, lock)
		}
		if p.taken[device], l.devices = true, append(l.devices, device); len(l.devices) == wanted {
			return l
		}
	}
	l.release()
	return lease{}
}

func (p *gpuPool) open(device string) (*os.File, error) {
	if p.locks == "" {
		return nil, os.ErrNotExist
	}
	return os.OpenFile(p.locks+private.Key(device), os.O_RDWR|os.O_CREATE, 0o600)
}

func (l lease) release() {
	for _, lock := range l.locks {
		_ = syscall.Flock(int(lock.Fd()), syscall.LOCK_UN) // a child that a task has left may have it open
		_ = lock.Close()
	}
	for _, device := range l.devices {
		delete(l.pool.taken, device)
	}
}

// env gives a task its devices.
func (l lease) env() []string {
	if l.devices == nil {
		return os.Environ()
	}
	list := strings.Join(l.devices, ",")
	env := slurm.Unset(os.Environ(), func(name string) bool { return name == visibleDevices || name == ownerVariable })
	return append(env, visibleDevices+"="+list, ownerVariable+"="+os.Getenv(ownerVariable)+"/"+list)
}
