#!/.lab/busybox sh
# A guest's first program: makes the host's file system the root, then hands over to start.sh.
# Any failure ends process 1, so the kernel panics and the host shows the console.
set -eu

/.lab/busybox mkdir -p /.lab/bin /proc /host /scratch /merged
/.lab/busybox --install -s /.lab/bin
export PATH=/.lab/bin
mount -t proc proc /proc

# The names are numbered in the order of their dependencies.
for module in /modules/*; do
    insmod "$module"
done

# The host's files show through, and every write stays in the guest's memory.
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t tmpfs scratch /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work root /merged

mkdir -p /merged/.lab
mount --bind /.lab /merged/.lab

mount -t proc proc /merged/proc
mount -t sysfs sysfs /merged/sys
mount -t devtmpfs devtmpfs /merged/dev
mkdir /merged/dev/pts /merged/dev/shm
mount -t devpts devpts /merged/dev/pts
mount -t tmpfs shm /merged/dev/shm

# Not switch_root, which would empty /.lab.
cd /merged
mount --move . /
exec chroot . /.lab/busybox sh /.lab/start.sh
