import pytest

from needle.agent.choosing.effects import is_read_only


def tool(name, description="", *parameters):
    return {
        "name": name,
        "description": description,
        "parameters": {"properties": dict.fromkeys(parameters, True)},
    }


@pytest.mark.parametrize(
    "entry",
    [
        ("get_weather",),
        ("listOrders", "All orders."),
        ("Jira_GetCommentById", "Get a comment by its ID."),
        ("order_list", "Return the open orders."),
        ("stock_level", "How many packs are on the shelf."),
        ("check_stock", "Check whether a product is in stock."),
        ("get_release_schedule", "Show the dates."),
        ("quote", "Works out a price without reserving anything."),
        ("add", "", "a", "b"),
        ("wikipedia", "", "query"),
        ("rig_status", "Dome and camera temperature."),
        ("printers", "Readings of all printers."),
    ],
)
def test_a_tool_that_plainly_reads(entry):
    assert is_read_only(tool(*entry), {})


@pytest.mark.parametrize(
    "entry",
    [
        ("frobnicate",),
        ("check_in", "Record that the guest has arrived."),
        ("get_or_create_user",),
        ("find_and_replace",),
        ("get_next_job", "Get the next job and mark it as taken."),
        ("find_user", "Find a user. Creates one if there is none."),
        ("fetch", "Download an episode."),
        ("stock_count", "Overwrite the quantity."),
        ("leave_waiting_list", "Strike an applicant off."),
        ("return_book", "Return a book."),
        ("query", "Run SQL."),
        ("query_db", "", "text"),
        ("warehouse", "Talk to the warehouse in SQL.", "query"),
        ("forget", "", "query"),
        ("clear_history",),
        ("post_notice", "Show a notice on the hall screen."),
        ("record_no_show", "Count a missed appointment."),
        ("handOver", "The customer collects the order."),
        ("door_status", "Open or shut.", "status"),
        ("lights", "Flips the switch."),
        ("add", "", "item"),
        ("löschen", "Löscht einen Eintrag."),
    ],
)
def test_doubt_counts_as_a_change(entry):
    assert not is_read_only(tool(*entry), {})
