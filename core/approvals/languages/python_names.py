"""What the guard knows about Python's names. A call into any other module asks."""

from core.approvals.harms import Harm
from core.approvals.words import set_of

# Modules that compute. The few of their functions that touch files are caught by name, below.
COMPUTING = set_of(
    """
    abc argparse array ast base64 binascii bisect bz2 calendar cmath codecs collections colorsys configparser contextlib
    copy csv dataclasses datetime decimal difflib dis email enum errno filecmp fnmatch fractions functools glob graphlib
    gzip hashlib heapq hmac html inspect io ipaddress itertools json keyword locale lzma math mimetypes numbers operator
    pathlib platform plistlib pprint queue random re secrets shlex stat statistics string struct sys sysconfig tarfile
    tempfile textwrap time tokenize tomllib traceback typing unicodedata uuid warnings xml zipfile zlib zoneinfo
    os.path os.environ urllib.parse importlib.metadata importlib.util.find_spec http.HTTPStatus sqlite3 concurrent
    bs4 chardet dateutil duckdb jinja2 jsonschema lxml markdown matplotlib networkx numpy openpyxl packaging pandas PIL
    polars pyarrow pydantic pypdf pytz rich scipy seaborn sklearn sympy tabulate toml tomli torch.cuda tqdm yaml
    """
)
LOOKING = set_of(
    """
    os.getcwd os.listdir os.scandir os.walk os.stat os.lstat os.access os.readlink os.getenv os.getpid os.getppid
    os.getuid os.geteuid os.getgid os.getlogin os.cpu_count os.getloadavg os.uname os.urandom os.statvfs os.fspath
    os.sysconf os.get_terminal_size os.sched_getaffinity shutil.which shutil.disk_usage shutil.get_terminal_size
    socket.gethostname socket.getfqdn socket.gethostbyname socket.getaddrinfo getpass.getuser multiprocessing.cpu_count
    site.getsitepackages ssl.get_default_verify_paths certifi.where psutil.cpu_count psutil.cpu_percent
    psutil.virtual_memory psutil.disk_usage psutil.boot_time psutil.process_iter pwd.getpwuid resource.getrlimit
    logging.getLogger py_compile.compile asyncio.run asyncio.sleep
    """
)
FETCHING = set_of("requests.get requests.head httpx.get httpx.head urllib.request.urlopen urllib.request.Request")
RUNNING = set_of(
    """
    os.system os.popen subprocess.run subprocess.call subprocess.check_call subprocess.check_output subprocess.Popen
    subprocess.getoutput subprocess.getstatusoutput
    """
)
COPYING = set_of("shutil.copy shutil.copy2 shutil.copyfile shutil.copytree os.symlink os.link")
MOVING = set_of("shutil.move os.rename os.replace")
DELETING = set_of("os.remove os.unlink os.rmdir")
CREATING = set_of("os.mkdir os.makedirs")

# By the last part of a name, whatever it belongs to.
OPENING = set_of("open FileIO ZipFile TarFile GzipFile BZ2File LZMAFile")
SAVING = set_of(
    """
    to_csv to_json to_excel to_parquet to_feather to_pickle to_html to_markdown to_hdf to_xml write_csv write_json
    write_parquet write_excel save savez savetxt savefig tofile imsave ExcelWriter memmap
    """
)
QUERYING = set_of("execute executemany executescript sql read_sql read_sql_query")
PATH_WRITING = set_of("write_text write_bytes touch mkdir symlink_to hardlink_to chmod")
PATH_KEEPING = set_of("resolve absolute expanduser as_posix strip")
HARMFUL = {
    **dict.fromkeys(set_of("rmtree removedirs"), Harm.DELETION),
    **dict.fromkeys(set_of("kill killpg terminate send_signal suspend"), Harm.KILL),
    **dict.fromkeys(set_of("chown lchown setuid"), Harm.ACCESS),
    **dict.fromkeys(set_of("to_sql write_database backup"), Harm.DATA),
    **dict.fromkeys(
        set_of(
            """
            popen modules unsafe_load read_pickle load_extension attrgetter methodcaller
            __import__ __builtins__ __globals__ __subclasses__ __loader__ __getattribute__
            """
        ),
        Harm.UNRESOLVED,
    ),
}
EVALUATING = set_of("eval exec compile getattr setattr globals locals vars breakpoint __import__ __builtins__")
