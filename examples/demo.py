"""Four runs on the default weights. The first downloads them (705 MB)."""

import needle


def show(tools, query):
    response = needle.Needle(tools).run(query)
    print(f"> {query}")
    for step, result in zip(response["steps"], response["results"], strict=True):
        print(f"  {step['name']}({step['arguments']}) -> {result!r}")
    print(f"  {response['text']}\n")


def a_plain_function():
    def get_weather(location: str):
        return f"Sunny in {location}"

    show([get_weather], "What is the weather in Paris?")


def a_documented_tool():
    @needle.tool
    def get_weather(city: str):
        """Get the current weather for a city."""
        return {"city": city, "temp_c": 27, "sky": "clear"}

    show([get_weather], "What's the weather like in Lagos right now?")


def a_chain():
    def add(a, b):
        return a + b

    def multiply(x, y):
        return x * y

    show([add, multiply], "First add 3 and 5, then multiply the result by 2.")


def a_tool_that_fails():
    def flaky_api(query):
        raise ConnectionError("API timeout")

    show([flaky_api], "Query the flaky API")


if __name__ == "__main__":
    a_plain_function()
    a_documented_tool()
    a_chain()
    a_tool_that_fails()
